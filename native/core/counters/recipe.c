/* Check a recipe, which may be damaged, and read its entries. */
#include "counters/recipe.h"

#include <string.h>

#include "counters/thread_counters.h"

struct recipe_header recipe_header(const void *recipe)
{
    struct recipe_header header;

    memcpy(&header, recipe, sizeof header);
    return header;
}

void recipe_entry(const void *recipe, uint32_t index, struct recipe_entry *entry)
{
    memcpy(entry, (const char *)recipe + sizeof(struct recipe_header) + index * sizeof *entry, sizeof *entry);
}

bool counters_check_recipe(const void *recipe, size_t size, uint32_t *slots)
{
    struct recipe_entry entry;

    if (size < sizeof(struct recipe_header))
        return false;
    struct recipe_header header = recipe_header(recipe);
    if (header.entries > RECIPE_MOST_ENTRIES || header.slots > header.entries
        || size != sizeof header + header.entries * sizeof entry)
        return false;
    for (uint32_t i = 0; i < header.entries; i++) {
        recipe_entry(recipe, i, &entry);
        if (entry.slot >= header.slots || entry.way > WAY_DIRECT || entry.attr.size > RECIPE_ATTR_SIZE)
            return false;
        if (entry.way != WAY_READ && entry.way != WAY_DIRECT && entry.attr.type != PERF_TYPE_SOFTWARE)
            return false;
    }
    *slots = header.slots;
    return true;
}
