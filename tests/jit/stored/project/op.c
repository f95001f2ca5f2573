#include "p/v.h"
#include "q/w.h"
int answer(void) { return V; }
