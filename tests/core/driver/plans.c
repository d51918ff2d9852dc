/* Commands that give the parser damaged copies of a plan. Each answers with the errno for each copy. */
#include <string.h>

#include "base/memory.h"
#include "driver.h"

static char original[1 << 16];

static size_t load(const char *path)
{
    FILE *file = fopen(path, "r");

    require(file);
    size_t size = fread(original, 1, sizeof original, file);
    require(feof(file));
    fclose(file);
    return size;
}

/* Its block has no spare byte, so that AddressSanitizer sees any read past the end. */
static char *copy(size_t size)
{
    return memcpy(memory_allocate(size + 1), original, size);
}

static void parse(char *bytes, size_t size)
{
    struct plan plan;

    printf("%d ", -plan_parse(&plan, bytes, size));
    plan_free(&plan);
}

/* Argument: PATH. It parses every prefix of the file, from no bytes to all of them. */
static void truncations(char **arguments)
{
    for (size_t whole = load(arguments[0]), size = 0; size <= whole; size++)
        parse(copy(size), size);
}

/* Arguments: PATH SEED COUNT. It changes each byte in turn, and then makes COUNT copies with a few random changes. */
static void corruptions(char **arguments)
{
    size_t size = load(arguments[0]);
    unsigned seed = atoi(arguments[1]);

    for (size_t i = 0; i < size + atol(arguments[2]); i++) {
        char *bytes = copy(size);

        if (i < size)
            bytes[i] ^= 1 + rand_r(&seed) % 255;
        for (int left = i < size ? 0 : 1 + rand_r(&seed) % 3; left; left--)
            memset(bytes + rand_r(&seed) % (size - 8), (int[]){0, 1, 127, 255}[rand_r(&seed) % 4], 1 + left % 2 * 7);
        parse(bytes, size);
    }
}

const struct command plan_commands[] = {{"truncations", truncations}, {"corruptions", corruptions}, {0}};
