/* Emit a given number of LTTng-UST events with every kind of field. */
#define TRACEPOINT_CREATE_PROBES
#define TRACEPOINT_DEFINE
#include <stdlib.h>

#include "lttng_provider.h"

int main(int argc, char **argv)
{
    const long numbers[] = {-1, 1L << 40, 3};
    tracepoint(app, empty);
    for (int n = 0; argc > 1 && n < atoi(argv[1]); n++)
        tracepoint(app, all, n, numbers, "say \"hi\" é");
}
