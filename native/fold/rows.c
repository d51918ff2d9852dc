/* The table of rows, and the counts of plain events. */
#include "rows.h"
#include "map.h"
#include "memory.h"
#include "quad.h"

enum {
    MAX_ROWS = 20000,   /* of each kind */
    MAX_SITES = 500000, /* the rows of functions or lines in stacks */
};

static Row *row_new(Fold *fold, RowKind kind, int format, const void *key, size_t size)
{
    size_t sums = 3 * fold->width * sizeof(uint64_t);
    Row *row = allocate(fold, sizeof(Row) + sums + fold->measures * sizeof(Distribution) + size);
    *row = (Row){.kind = kind, .format = format, .key_size = size, .index = fold->row_count++};
    row->total = row->own + fold->width;
    row->extra = row->total + fold->width;
    row->per_call = (Distribution *)(row->extra + fold->width);
    row->key = memcpy(row->per_call + fold->measures, key, size);
    *fold->rows_end = row;
    fold->rows_end = &row->next;
    fold->rows_of_kind[kind]++;
    return row;
}

/* Names are short, and a call of memcmp would cost more than the look-up. */
static inline bool is_same(const char *a, const char *b, size_t size)
{
    if (size >= 8 && size <= 16)
        return !memcmp(a, b, 8) && !memcmp(a + size - 8, b + size - 8, 8);
    if (size >= 4 && size < 8)
        return !memcmp(a, b, 4) && !memcmp(a + size - 4, b + size - 4, 4);
    return !memcmp(a, b, size);
}

Row *row_of(Fold *fold, RowKind kind, int format, const void *key, size_t size)
{
    if (!size)
        key = "";
    uint64_t hash = hash_text(key, size), sort = (uint64_t)format << 8 | kind;
    Row *first = map_get(&fold->rows_by_key, hash, sort);
    for (Row *row = first; row; row = row->next_with_hash)
        if (row->key_size == size && is_same(row->key, key, size))
            return row;
    if (fold->rows_of_kind[kind] >= (kind == SAMPLE_ROW && fold->grouping == BY_NAME ? MAX_SITES : MAX_ROWS)) {
        if (!fold->other_rows[kind])
            fold->other_rows[kind] = row_new(fold, kind, OTHER_FORMAT, "", 0);
        return fold->other_rows[kind];
    }
    Row *row = row_new(fold, kind, format, key, size);
    row->next_with_hash = first;
    map_put(fold, &fold->rows_by_key, hash, sort, row);
    return row;
}

Row *row_of_label(Fold *fold, Step *step, RowKind kind)
{
    if (!step->row)
        step->row = row_of(fold, kind, TEXT_FORMAT, step->label, step->label_size);
    return step->row;
}

Row *row_of_field(Fold *fold, const Step *step, const Event *event, RowKind kind)
{
    if (step->key == NO_SLOT)
        return NULL;
    const Value *value = &event->values[step->key];
    if (step->format == TEXT_FORMAT)
        return row_of(fold, kind, TEXT_FORMAT, value->text, value->size);
    return row_of(fold, kind, step->format, &value->u, sizeof value->u);
}

static void charge_row(const Fold *fold, Row *row, const Delta *delta)
{
    row->counted |= delta->counted;
    marks_merge(&row->marks, &delta->marks);
    add_delta(fold, row->own, delta);
    add_delta(fold, row->total, delta);
}

static void carry(Fold *fold, Delta **carried, const Delta *delta)
{
    if (!delta)
        return;
    if (!*carried)
        *carried = allocate(fold, sizeof(Delta));
    (*carried)->counted |= delta->counted;
    marks_merge(&(*carried)->marks, &delta->marks);
    add_delta(fold, (*carried)->of, delta);
}

void count_event(Fold *fold, Step *step, const Event *event, const Delta *delta, Delta **carried)
{
    Row *row = NULL;
    if (fold->grouping != BY_NAME)
        row = row_of_field(fold, step, event, EVENT_ROW);
    else if (is_plain_event(step))
        row = row_of_label(fold, step, EVENT_ROW);
    if (!row) {
        if (fold->grouping == BY_FIELD)
            carry(fold, carried, delta);
        return;
    }
    row->calls++;
    if (!delta)
        return;
    charge_row(fold, row, delta);
    if (*carried && ((*carried)->counted || (*carried)->marks.any)) {
        charge_row(fold, row, *carried);
        memset(*carried, 0, offsetof(Delta, of) + fold->width * sizeof(uint64_t));
    }
}

void count_rest(Fold *fold)
{
    if (fold->grouping != BY_FIELD || !fold->rows_of_kind[EVENT_ROW])
        return;
    for (Thread *thread = fold->threads; thread; thread = thread->next)
        carry(fold, &fold->rest, thread->carried);
    for (Cpu *cpu = fold->cpus; cpu; cpu = cpu->next)
        carry(fold, &fold->rest, cpu->carried);
    for (int m = TIME; fold->rest && m < fold->measures; m++)
        if (fold->rest->of[m]) {
            charge_row(fold, row_new(fold, EVENT_ROW, REST_FORMAT, "", 0), fold->rest);
            return;
        }
}
