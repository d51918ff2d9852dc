/* List the addresses that occur in samples, so that only those have to be named. */
#include "converter.h"

int note_remapping(Converter *self, uint32_t pid)
{
    uint64_t *generation = pair_add(&self->generations, pid == UINT32_MAX ? 0 : pid, 0);
    if (!generation)
        return no_memory();
    ++*generation;
    return 0;
}

static uint64_t generation_of(const Converter *self, uint32_t pid)
{
    const uint64_t *generation = pair_find(&self->generations, pid, 0);
    return 1 + (generation ? *generation : 0);
}

int note_addresses(Converter *self, const Record *record, const uint8_t *addresses, size_t count)
{
    const uint64_t generations[] = {generation_of(self, record->pid), generation_of(self, 0)};
    for (size_t i = 0; i < count; i++) {
        uint64_t address;
        memcpy(&address, addresses + i * sizeof address, sizeof address);
        bool in_kernel = address >> 63;
        int64_t pid = in_kernel ? 0 : record->pid;
        uint64_t *seen = pair_add(&self->seen, pid, address);
        if (!seen)
            return no_memory();
        if (*seen == generations[in_kernel])
            continue;
        *seen = generations[in_kernel];
        const uint64_t hit[] = {pid, address, record->time};
        uint8_t *out = reserve(&self->hits, sizeof hit);
        if (!out)
            return -1;
        memcpy(out, hit, sizeof hit);
        self->hits.size += sizeof hit;
    }
    return 0;
}
