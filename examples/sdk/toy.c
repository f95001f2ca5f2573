#define _GNU_SOURCE
#include "toy.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The data lies beside this library, wherever that is. */
static int read_factor(void) {
    Dl_info self;
    char path[4096];
    int factor = -1;
    dladdr((void *)read_factor, &self);
    int folder = (int)(strrchr(self.dli_fname, '/') - self.dli_fname);
    snprintf(path, sizeof path, "%.*s/toy/factor.txt", folder, self.dli_fname);
    FILE *file = fopen(path, "r");
    if (file) {
        if (fscanf(file, "%d", &factor) != 1) factor = -1;
        fclose(file);
    }
    return factor;
}

int toy_scale(int value) {
    /* Opened by name, so no header says that it is needed. */
    void *plugin = dlopen("libtoy_kernels.so.1", RTLD_NOW);
    int factor = read_factor();
    if (!plugin || factor < 0) return -1;
    int (*multiply)(int, int) = (int (*)(int, int))dlsym(plugin, "toy_multiply");
    return multiply(value, factor);
}
