/* Mark the period in which the providers of LTTng's wrappers are registered, by two calls of malloc with odd sizes. */
#include <stdlib.h>

void *volatile block;

__attribute__((constructor)) static void begin(void)
{
    block = malloc(123451);
}

__attribute__((destructor)) static void end(void)
{
    block = malloc(123452);
}
