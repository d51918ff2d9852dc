/* Load a plug-in, call it and unload it many times. Print by how many KiB the program's own memory has grown. */
#include <dlfcn.h>
#include <stdio.h>

static long anonymous_kib(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[200];
    long size = -1;

    while (fgets(line, sizeof line, file))
        sscanf(line, "Anonymous: %ld", &size);
    fclose(file);
    return size;
}

int main(int count, char **words)
{
    long before = 0;

    for (int turn = 0; turn < 1000; turn++) {
        void *plugin = dlopen(words[count - 1], RTLD_NOW);

        ((int (*)(void))dlsym(plugin, "inner"))();
        dlclose(plugin);
        if (turn == 100)
            before = anonymous_kib();
    }
    printf("%ld\n", anonymous_kib() - before);
}
