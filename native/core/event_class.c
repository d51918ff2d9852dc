/* Keep one record of each kind of event that the program has declared. */
#include "event_class.h"

#include <string.h>

#include "base/memory.h"
#include "base/table.h"
#include "base/text.h"

const struct event_class *task_switch_class;

static struct table classes;
static struct event_class *first_tracepoint, *last_tracepoint;

/* Whether `name` is an underscore and then the name of the field at `place`, or of that field's length. */
static bool is_prefixed(const struct event_class *class, size_t place, const char *name)
{
    const char *field = class->fields[place];
    size_t length = strlen(field);

    if (name[0] == '_' && !strcmp(name + 1, field))
        return true;
    return class->codes[place] == CODE_BYTES && !strncmp(name, "__", 2) && !strncmp(name + 2, field, length)
        && !strcmp(name + 2 + length, "_length");
}

static bool is_length_of(const struct event_class *class, size_t place, const char *name)
{
    size_t length = strlen(class->fields[place]);

    return class->codes[place] == CODE_BYTES && !strncmp(name, class->fields[place], length)
        && !strcmp(name + length, "_length");
}

/* Whether babeltrace2 would refuse the fields in their declared order.
 *
 * The metadata has an underscore before each name. babeltrace2 removes it from each field that it has read, but looks
 * for a duplicate before it removes the underscore of the next field. So it refuses `_id` followed by `id`, but accepts
 * `id` followed by `_id`. The length of a bytes field NAME is a field too, called `_NAME_length`.
 */
static bool has_clash(const struct event_class *class)
{
    for (size_t earlier = 0; earlier < class->field_count; earlier++)
        for (size_t later = earlier + 1; later < class->field_count; later++)
            if (is_prefixed(class, later, class->fields[earlier]) || is_length_of(class, earlier, class->fields[later]))
                return true;
    return false;
}

/* No two fields clash in this order: fewer leading underscores first, and then longer names first. */
static bool goes_before(const char *a, const char *b)
{
    size_t in_a = strspn(a, "_"), in_b = strspn(b, "_");

    return in_a != in_b ? in_a < in_b : strlen(a) > strlen(b);
}

static void sort_fields(const struct event_class *class, uint8_t *order)
{
    for (size_t i = 0; i < class->field_count; i++) {
        size_t at = i;

        for (; at && goes_before(class->fields[i], class->fields[order[at - 1]]); at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
}

static const char *put_string(char **cursor, const char *string)
{
    const char *copy = *cursor;

    *cursor = stpcpy(*cursor, string) + 1;
    return copy;
}

static struct event_class *make(const struct declaration *declaration, struct layout layout)
{
    const char *name = declaration->name, *codes = declaration->codes;
    const char *const *fields = declaration->fields;
    size_t count = strlen(codes), size = sizeof(struct event_class) + strlen(name) + 1 + 2 * count + 1;

    for (size_t i = 0; i < count; i++)
        size += sizeof *fields + strlen(fields[i]) + 1;
    struct event_class *class = memory_allocate(size + (layout.text ? strlen(layout.text) + 1 : 0));
    if (!class)
        return NULL;
    const char **names = (const char **)(class + 1);
    char *cursor = (char *)(names + count);
    *class = (struct event_class){.kind = declaration->kind, .field_count = count, .fields = names};
    class->level = layout.level;
    class->name = put_string(&cursor, name);
    class->codes = put_string(&cursor, codes);
    for (size_t i = 0; i < count; i++)
        names[i] = put_string(&cursor, fields[i]);
    if (layout.text) {
        class->layout = put_string(&cursor, layout.text);
    } else if (has_clash(class)) {
        sort_fields(class, (uint8_t *)cursor);
        class->stored_order = (uint8_t *)cursor;
    }
    return class;
}

static bool is_same(const struct event_class *class, const struct declaration *declaration, struct layout layout)
{
    bool same = class->kind == declaration->kind && !strcmp(class->name, declaration->name)
        && !strcmp(class->codes, declaration->codes) && !strcmp(class->layout ?: "", layout.text ?: "");

    for (size_t i = 0; same && i < class->field_count; i++)
        same = !strcmp(class->fields[i], declaration->fields[i]);
    return same;
}

const struct event_class *event_class_find(const struct declaration *declaration, struct layout layout)
{
    const char *name = declaration->name, *codes = declaration->codes;
    enum source_kind kind = declaration->kind;
    uint64_t hash = hash_bytes(hash_bytes(HASH_START + kind, name, strlen(name) + 1), codes, strlen(codes));
    struct event_class *class;

    for (size_t i = 0; codes[i]; i++)
        hash = hash_bytes(hash, declaration->fields[i], strlen(declaration->fields[i]) + 1);
    for (; (class = (struct event_class *)table_get(&classes, hash)); hash++)
        if (is_same(class, declaration, layout))
            return class;
    if (!table_make_room(&classes) || !(class = make(declaration, layout)))
        return NULL;
    table_put(&classes, hash, (uintptr_t) class);
    if (kind == SOURCE_TRACEPOINT) {
        if (last_tracepoint)
            last_tracepoint->next_tracepoint = class;
        else
            first_tracepoint = class;
        last_tracepoint = class;
    }
    if (kind == SOURCE_TASK)
        task_switch_class = class;
    return class;
}

const struct event_class *tracepoint_after(const struct event_class *class)
{
    return class ? class->next_tracepoint : first_tracepoint;
}
