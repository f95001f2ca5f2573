/* The toy SDK: the smallest thing that is as hard to bundle as a real one. */
#ifndef TOY_H
#define TOY_H

#ifdef __cplusplus
extern "C" {
#endif

/* Multiplies by the factor in the SDK's data file, using its plug-in. Returns -1 if either is missing. */
int toy_scale(int value);

#ifdef __cplusplus
}
#endif

#endif
