/* Parse one PERF_RECORD_SAMPLE. */
#include "sample.h"

typedef struct {
    const uint64_t *at, *end;
    bool is_short;
} Words;

static const uint64_t *skip(Words *in, uint64_t count)
{
    if (count > (uint64_t)(in->end - in->at)) {
        in->is_short = true;
        return NULL;
    }
    in->at += count;
    return in->at - count;
}

static uint64_t next(Words *in)
{
    const uint64_t *word = skip(in, 1);
    return word ? *word : 0;
}

static void read_chain(struct sample *self, Words *in)
{
    uint64_t count = next(in);
    const uint64_t *chain = skip(in, count);
    bool in_kernel = false;

    for (uint64_t i = 0; chain && i < count && self->frame_count < Py_ARRAY_LENGTH(self->frames); i++) {
        if (chain[i] >= (uint64_t)PERF_CONTEXT_MAX) {
            in_kernel = chain[i] == (uint64_t)PERF_CONTEXT_KERNEL;
        } else {
            self->frames[self->frame_count++] = chain[i];
            self->in_kernel += in_kernel;
        }
    }
}

/* The registers that sampling/plan.py asks for. They come in the order of the kernel's register numbers. */
static void read_registers(StackCopy *user, Words *in)
{
    user->fp = next(in);
#ifdef __aarch64__
    user->lr = next(in);
#endif
    user->address = user->sp = next(in);
    user->ip = next(in);
}

/* The copy always takes its full size. A word after it says how much of that was filled. */
static void read_copy(StackCopy *user, Words *in)
{
    uint64_t size = next(in);

    user->bytes = (const uint8_t *)skip(in, size / 8);
    uint64_t filled = size ? next(in) : 0;
    user->size = Py_MIN(size, filled);
}

bool read_sample(struct sample *self, const struct plan *plan, const struct perf_event_header *record)
{
    Words in = {(const uint64_t *)(record + 1), (const uint64_t *)record + record->size / 8, false};
    uint64_t type = plan->sample_type;

    self->in_user_mode = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    self->id = next(&in);
    self->ip = next(&in);
    uint64_t ids = next(&in);
    self->pid = ids, self->tid = ids >> 32;
    self->time = next(&in);
    self->address = type & PERF_SAMPLE_ADDR ? next(&in) : 0;
    self->period = type & PERF_SAMPLE_PERIOD ? next(&in) : plan->period;
    if (type & PERF_SAMPLE_READ) {
        in.is_short |= next(&in) != plan->counters + 1u;
        self->readings = skip(&in, (plan->counters + 1) * plan->words_per_counter);
    }
    self->frame_count = self->in_kernel = 0;
    if (type & PERF_SAMPLE_CALLCHAIN)
        read_chain(self, &in);
    self->user = (StackCopy){.pid = self->pid};
    self->register_abi = type & PERF_SAMPLE_REGS_USER ? next(&in) : PERF_SAMPLE_REGS_ABI_NONE;
    if (self->register_abi != PERF_SAMPLE_REGS_ABI_NONE)
        read_registers(&self->user, &in);
    if (type & PERF_SAMPLE_STACK_USER)
        read_copy(&self->user, &in);
    if (in.is_short)
        PyErr_SetString(PyExc_ValueError, "a sample does not match its plan");
    return !in.is_short;
}
