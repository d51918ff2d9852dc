/* Tell whether the program is unloading a library. */
#pragma once
#include <stdbool.h>

/* Whether this thread is inside dlclose. A destructor that runs outside dlclose is part of the program's exit. */
bool is_unloading(void);
