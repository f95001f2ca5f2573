#include <toy.h>

int answer(void) { return toy_scale(7); }
