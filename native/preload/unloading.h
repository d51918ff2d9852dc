/* The program's calls of dlclose. */
#pragma once
#include <stdbool.h>

/* Whether this thread is in one. A destructor that runs when it is not is part of the program's exit. */
bool is_unloading(void);
