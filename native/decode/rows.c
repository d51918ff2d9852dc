/* Turn a cursor's events into the rows of a table.
 *
 * A single event is added field by field. A run of events (cursor.h) is added column by column, which is faster.
 */
#include "rows.h"

#define CACHE_LINE 64

/* `text` must be followed by SLACK bytes. */
static bool is_ascii(const char *text, size_t size)
{
    uint64_t seen = 0;
    for (; size >= 8; text += 8, size -= 8)
        seen |= load_le64((uintptr_t)text);
    if (size)
        seen |= load_le64((uintptr_t)text) & low_bits(size * 8);
    return !(seen & HIGH_BITS);
}

/* Copy SLACK bytes at a time, so most texts take one load and one store. Both places must have that much to spare. */
static inline void copy_text(char *to, Value text)
{
    memcpy(to, text.text, SLACK);
    for (size_t done = SLACK; unlikely(done < text.size); done += SLACK)
        memcpy(to + done, text.text + done, SLACK);
}

/* The same as `column_put_value`, with a fast path for integers and ASCII text. */
static inline bool put_field(Column *column, Batch *batch, size_t row, const Field *field, const Value *value)
{
    if (unlikely(column->length != row))
        return column_put_value(column, batch, row, field, value);
    if (column->kind == INTEGER && field->kind == INTEGER && value->u != UINT64_MAX) {
        column_put_number(column, value->u);
        return true;
    }
    if ((field->kind == STRING || field->kind == TEXT) && column->text_size + value->size < column->text.capacity &&
        is_ascii(value->text, value->size)) {
        copy_text(column->text.bytes + column->text_size, *value);
        batch->volume += value->size;
        column_put_offset(column, column->text_size += value->size);
        return true;
    }
    return column_put_value(column, batch, row, field, value);
}

static inline bool put_event(Table *self, const Plan *plan, const Merger *merger, size_t row)
{
    Column *columns = self->root.children;
    Batch *batch = &self->batch;
    if (unlikely(plan->count != merger->class->field_count || !plan->columns))
        return PyErr_SetString(PyExc_ValueError, "the cursor gives a class that has no plan"), false;
    if (likely(merger->stream->class->has_clock))
        column_put_number(&columns[TIME_COLUMN], merger->event.timestamp);
    else if (!column_pad(&columns[TIME_COLUMN], row + 1))
        return false;
    if (columns[NAME_COLUMN].width)
        column_put_number(&columns[NAME_COLUMN], plan->name);
    for (uint32_t slot = 0; slot < plan->count; slot++)
        if (!put_field(plan->columns[slot], batch, row, merger->class->fields[slot], &merger->values[slot]))
            return false;
    return true;
}

/* Fetch into the processor's cache the memory that the next run will be written to. */
static inline void prefetch_for_writing(const char *start, size_t size)
{
    for (size_t offset = 0; offset < size; offset += CACHE_LINE)
        __builtin_prefetch(start + offset, 1);
}

/* Copy one number from each event of a run. Returns the OR of the 8 bytes that were read from each. */
static inline Py_ALWAYS_INLINE uint64_t copy_numbers(char *to, const Run *run, const Place *place, size_t width)
{
    const size_t stride = run->stride, offset = place->offset, count = run->count;
    const char *const *start = run->starts + place->segment;
    uint64_t seen = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++, start += stride) {
        uint64_t word = load_le64((uintptr_t)*start + offset);
        memcpy(to + i * width, &word, sizeof word);
        seen |= word;
    }
    return seen;
}

/* Add one number from each event of a run. If any might be a null, or has to be converted, it adds nothing and
 * returns false. */
static bool gather_numbers(Column *column, const Run *run, const Place *place, const Field *field)
{
    const size_t width = column->width;
    if (column->kind != field->kind || width != place->size)
        return false;
    char *to = column->rows.bytes + column->length * width;
    /* A constant width gives a faster loop. */
    uint64_t seen = width == 8 ? copy_numbers(to, run, place, 8) : copy_numbers(to, run, place, width);
    prefetch_for_writing(to + run->count * width, run->count * width);
    /* A counter that was not read has all its bits set. A real count almost never has the highest one. */
    if (field->is_counter && seen >> 63)
        return false;
    column->length += run->count;
    return true;
}

/* Append one text from each event of a run to the first `size` of `bytes`. Returns the new size.
 *
 * It finds four texts before it stores any of them, so that its loads do not have to wait for its stores.
 */
static Py_NO_INLINE size_t copy_texts(char *bytes, size_t size, int32_t *offsets, const Run *run, Place place)
{
    const size_t stride = run->stride, count = run->count;
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        Value texts[4];
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++)
            texts[k] = flat_text(&place, run->starts + (i + k) * stride);
#pragma GCC unroll 4
        for (size_t k = 0; k < 4; k++) {
            copy_text(bytes + size, texts[k]);
            offsets[i + k] = size += texts[k].size;
        }
    }
    for (; i < count; i++) {
        Value text = flat_text(&place, run->starts + i * stride);
        copy_text(bytes + size, text);
        offsets[i] = size += text.size;
    }
    return size;
}

/* Add one text from each event of a run. If any is not ASCII, it adds nothing and returns false. */
static bool gather_texts(Column *column, Batch *batch, const Run *run, const Place *place)
{
    const size_t count = run->count, first = column->text_size;
    /* The strings take no more room than the whole run does. */
    size_t run_size = run->starts[count * run->stride - 1] - run->starts[0];
    if (!block_reserve(&column->text, first, place->is_string ? run_size : place->size * count))
        return false;
    int32_t *offsets = (int32_t *)column->rows.bytes + column->length + 1;
    char *bytes = column->text.bytes;
    size_t size = copy_texts(bytes, first, offsets, run, *place);
    if (!is_ascii(bytes + first, size - first))
        return false;
    prefetch_for_writing(bytes + size, size - first);
    prefetch_for_writing((const char *)(offsets + count), count * sizeof *offsets);
    batch->volume += size - first;
    column->text_size = size;
    column->length += count;
    return true;
}

static bool put_run(Table *self, const Plan *plan, const Merger *merger, size_t row)
{
    const Run *run = &self->run;
    Batch *batch = &self->batch;
    const EventClass *class = merger->class;
    Column *times = &self->root.children[TIME_COLUMN], *names = &self->root.children[NAME_COLUMN];
    memcpy(times->rows.bytes + row * sizeof *run->times, run->times, run->count * sizeof *run->times);
    times->length += run->count;
    prefetch_for_writing(times->rows.bytes + times->length * sizeof *run->times, run->count * sizeof *run->times);
    for (size_t i = 0; names->width && i < run->count; i++)
        column_put_number(names, plan->name);
    for (uint32_t slot = 0; slot < class->packet_end; slot++)
        for (size_t i = 0; i < run->count; i++)
            if (!put_field(plan->columns[slot], batch, row + i, class->fields[slot], &merger->values[slot]))
                return false;
    for (const Place *place = class->flat->places, *end = place + class->flat->place_count; place < end;
         place++) {
        Column *column = plan->columns[place->slot];
        const Field *field = class->fields[place->slot];
        if (place->mask ? gather_numbers(column, run, place, field) : gather_texts(column, batch, run, place))
            continue;
        for (size_t i = 0; i < run->count; i++) {
            const char *const *starts = run->starts + i * run->stride;
            Value value = place->mask ? (Value){.u = flat_number(place, starts)} : flat_text(place, starts);
            if (!put_field(column, batch, row + i, field, &value))
                return false;
        }
    }
    return true;
}

ssize_t put_rows(Table *self, Merger *merger, size_t most)
{
    size_t row = 0;
    const Plan *last = NULL;
    self->batch.volume = 0;
    while (row < most && self->batch.volume < MOST_VOLUME && merger_next(&merger->base)) {
        const Plan *plan = &self->plans[merger->event.class_index];
        if (!put_event(self, plan, merger, row++))
            return -1;
        /* After two events of one class, more of them are likely to follow. */
        if (plan == last && merger->class->flat) {
            merger_run(merger, &self->run, most - row);
            if (self->run.count && !put_run(self, plan, merger, row))
                return -1;
            row += self->run.count;
        }
        last = plan;
    }
    return row;
}
