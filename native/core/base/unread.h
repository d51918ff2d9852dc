/* The value that a trace stores for a counter that could not be read. */
#pragma once
#include <stdint.h>

#define COUNTER_UNREAD UINT64_MAX
