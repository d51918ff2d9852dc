/* Load a plug-in, call it and unload it, three times. This program itself does not link LTTng-UST. */
#include <assert.h>
#include <dlfcn.h>

int main(int count, char **words)
{
    for (int turn = 0; turn < 3; turn++) {
        void *plugin = dlopen(words[count - 1], RTLD_NOW);

        ((int (*)(void))dlsym(plugin, "inner"))();
        dlclose(plugin);
        assert(!dlopen(words[count - 1], RTLD_NOW | RTLD_NOLOAD));
    }
}
