#pragma once
#undef V
#define V 1
