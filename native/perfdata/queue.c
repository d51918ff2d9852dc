/* Put records in time order.
 *
 * perf copies each CPU's buffer in turn, and marks the end of each such round. So a file is made of sorted runs.
 */
#include "converter.h"

/* A file that marks no rounds would be queued whole. When the queue reaches this size, its older half is delivered. */
#define MAX_QUEUED ((size_t)256 << 20)

static void swap(Buffer *a, Buffer *b)
{
    Buffer first = *a;
    *a = *b, *b = first;
}

static size_t end_of_run(const Queued *entries, size_t at, size_t count)
{
    while (at < count && ++at < count && entries[at - 1].time <= entries[at].time)
        ;
    return at;
}

/* Merge neighbouring runs until one is left. Records with the same time keep their order. */
static int sort(Queue *self)
{
    size_t count = self->entries.size / sizeof(Queued);
    while (end_of_run((Queued *)self->entries.bytes, 0, count) < count) {
        self->spare_entries.size = 0;
        Queued *from = (Queued *)self->entries.bytes, *to = (Queued *)reserve(&self->spare_entries, self->entries.size);
        if (!to)
            return -1;
        for (size_t start = 0, end; start < count; start = end) {
            size_t middle = end_of_run(from, start, count), a = start, b = middle;
            end = end_of_run(from, middle, count);
            while (a < middle || b < end)
                *to++ = b == end || (a < middle && from[a].time <= from[b].time) ? from[a++] : from[b++];
        }
        self->spare_entries.size = self->entries.size;
        swap(&self->entries, &self->spare_entries);
    }
    return 0;
}

/* Deliver the first entries, and move the others to the front. */
static int release(Converter *converter, size_t released)
{
    Queue *self = &converter->queue;
    Queued *entries = (Queued *)self->entries.bytes;
    size_t count = self->entries.size / sizeof(Queued);
    for (size_t i = 0; i < released; i++)
        if (deliver(converter, self->records.bytes + entries[i].offset) < 0)
            return -1;
    self->spare_records.size = 0;
    for (size_t i = released; i < count; i++) {
        const uint8_t *record = self->records.bytes + entries[i].offset;
        size_t size = take16(&(Bytes){record + 6, record + 8, converter->is_swapped, false});
        uint8_t *to = reserve(&self->spare_records, size);
        if (!to)
            return -1;
        memcpy(to, record, size);
        entries[i - released] = (Queued){entries[i].time, self->spare_records.size};
        self->spare_records.size += size;
    }
    self->entries.size -= released * sizeof(Queued);
    swap(&self->records, &self->spare_records);
    return 0;
}

int queue_deliver(Converter *converter, uint64_t until)
{
    Queue *self = &converter->queue;
    if (sort(self) < 0)
        return -1;
    size_t count = 0;
    while (count < self->entries.size / sizeof(Queued) && ((Queued *)self->entries.bytes)[count].time <= until)
        count++;
    return count ? release(converter, count) : 0;
}

int queue_add(Converter *converter, const uint8_t *record, size_t size, uint64_t time)
{
    Queue *self = &converter->queue;
    uint8_t *to = reserve(&self->records, size), *entry = to ? reserve(&self->entries, sizeof(Queued)) : NULL;
    if (!entry)
        return -1;
    memcpy(to, record, size);
    *(Queued *)entry = (Queued){time, self->records.size};
    self->records.size += size;
    self->entries.size += sizeof(Queued);
    self->newest = Py_MAX(self->newest, time);
    if (self->records.size + self->entries.size < MAX_QUEUED)
        return 0;
    return sort(self) < 0 ? -1 : release(converter, self->entries.size / sizeof(Queued) / 2 + 1);
}

void queue_free(Queue *self)
{
    free(self->records.bytes), free(self->entries.bytes);
    free(self->spare_records.bytes), free(self->spare_entries.bytes);
    *self = (Queue){0};
}
