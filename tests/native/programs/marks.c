/* Mark the period in which the providers of LTTng's wrappers are registered, by two calls of malloc with odd sizes. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *volatile block;

__attribute__((constructor)) static void begin(void)
{
    block = malloc(123451);
}

static int threads_awake(void)
{
    glob_t found;
    int count = 0;

    if (glob("/proc/self/task/*/stat", 0, NULL, &found))
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r");
        char state;

        if (file) {
            count += fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && state != 'S';
            fclose(file);
        }
    }
    globfree(&found);
    return count;
}

__attribute__((destructor)) static void end(void)
{
    block = malloc(123452);
    /* If a worker were still on its way to sleep at the exit, its last events could reach only one of the tracers. */
    while (threads_awake() > 1)
        usleep(1000);
}
