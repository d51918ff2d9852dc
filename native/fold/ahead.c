/* A thread that decodes a cursor's events into a ring of batches. It touches neither Python nor the sums. */
#include "ahead.h"
#include "memory.h"
#include <pthread.h>
#include <sched.h>
#include <signal.h>

enum { BATCHES = 4, BATCH_SIZE = 256 << 10, EVENT_ROOM = 8 << 10, TEXT_SLOTS = 5, TEXT_FIELDS = 12 };

/* Which of a class's values to keep. */
typedef struct {
    int value_count, text_count, texts[TEXT_SLOTS + TEXT_FIELDS];
} Shape;

typedef struct Ahead {
    Cursor *cursor;
    Shape *shapes;
    size_t first_class, shape_count;
    pthread_t thread;
    pthread_mutex_t lock; /* for all below */
    pthread_cond_t changed;
    uint64_t filled, taken, returned; /* numbers of batches */
    bool is_done, is_stopped;
    size_t sizes[BATCHES];
    _Alignas(Copy) char batches[BATCHES][BATCH_SIZE];
} Ahead;

static Shape shape_of(const Fold *fold, const Step *step)
{
    Shape shape = {.value_count = 1}; /* source_read reads slot 0 for the padding after the last measure. */
#define REACH(slot) shape.value_count = Py_MAX(shape.value_count, step->slot + 1);
    SLOTS(REACH)
    for (int m = FIRST_COUNTER; m < fold->measures; m++)
        REACH(counters[m])
    int texts[] = {step->name, step->comm, step->other_comm, step->file,
                   step->format == TEXT_FORMAT ? step->key : NO_SLOT};
    for (int i = 0; i < TEXT_SLOTS; i++)
        if (texts[i] != NO_SLOT)
            shape.texts[shape.text_count++] = texts[i];
    for (int i = 0; i < step->field_count; i++) {
        REACH(fields[i].slot)
        if (step->fields[i].is_text && step->fields[i].slot != step->key)
            shape.texts[shape.text_count++] = step->fields[i].slot;
    }
    return shape;
}

static bool can_copy(const Step *step)
{
    int texts = 0;
    for (int i = 0; i < step->field_count; i++) {
        if (step->fields[i].is_array)
            return false;
        texts += step->fields[i].is_text;
    }
    return step->stack == NO_SLOT && texts <= TEXT_FIELDS;
}

/* Give a batch to the fold, and wait until it holds at most `pending` batches. False if it wants no more. */
static bool publish(Ahead *self, size_t size, uint64_t pending, bool is_last)
{
    pthread_mutex_lock(&self->lock);
    self->sizes[self->filled++ % BATCHES] = size;
    self->is_done = is_last;
    pthread_cond_signal(&self->changed);
    while (!is_last && !self->is_stopped && self->filled - self->returned > pending)
        pthread_cond_wait(&self->changed, &self->lock);
    bool is_wanted = !self->is_stopped;
    pthread_mutex_unlock(&self->lock);
    return is_wanted;
}

/* Copy an event's text from the decoder's buffer to the batch, after its values. False if there is no room. */
static inline bool keep_text(Copy *copy, const Shape *shape, const char *end)
{
    Value *values = (Value *)(copy + 1);
    copy->size = sizeof(Copy) + shape->value_count * sizeof(Value);
    for (int i = 0; i < shape->text_count; i++) {
        Value *value = &values[shape->texts[i]];
        char *text = (char *)copy + copy->size;
        size_t size = (value->size + 7) & ~(size_t)7;
        if (unlikely(size > (size_t)(end - text)))
            return false;
        for (size_t at = 0; at < size; at += 8)
            memcpy(text + at, value->text + at, 8);
        value->text = text;
        copy->size += size;
    }
    return true;
}

static void *read_ahead(void *argument)
{
    Ahead *self = argument;
    Cursor *cursor = self->cursor;
    for (;;) {
        char *batch = self->batches[self->filled % BATCHES];
        size_t used = 0;
        bool is_kept = true;
        while (is_kept && used <= BATCH_SIZE - EVENT_ROOM) {
            Copy *copy = (Copy *)(batch + used);
            if (!cursor->next_into(cursor, &copy->event, (Value *)(copy + 1))) {
                publish(self, used, 0, true);
                return NULL;
            }
            size_t index = copy->event.class_index - self->first_class;
            if (index < self->shape_count) {
                is_kept = keep_text(copy, &self->shapes[index], batch + BATCH_SIZE);
                used += copy->size;
            }
        }
        /* Text that is still in the decoder's buffer must be folded before the cursor moves on. */
        if (!publish(self, used, is_kept ? BATCHES - 1 : 0, false))
            return NULL;
    }
}

void ahead_start(Fold *fold, Cursor *cursor)
{
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) < 2)
        return;
    if (sizeof(Copy) + (cursor->most_values + 1) * sizeof(Value) > EVENT_ROOM)
        return;
    for (size_t i = 0; i < fold->step_count; i++)
        if (!can_copy(&fold->steps[i]))
            return;
    Ahead *self = allocate(fold, sizeof(Ahead));
    self->cursor = cursor;
    self->first_class = fold->first_class;
    self->shape_count = fold->step_count;
    self->shapes = allocate(fold, fold->step_count * sizeof(Shape));
    for (size_t i = 0; i < fold->step_count; i++)
        self->shapes[i] = shape_of(fold, &fold->steps[i]);
    self->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    self->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    /* Signals are for Python's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&self->thread, NULL, read_ahead, self) == 0)
        fold->ahead = self;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool ahead_take(Fold *fold, const char **begin, const char **end)
{
    Ahead *self = fold->ahead;
    pthread_mutex_lock(&self->lock);
    self->returned = self->taken;
    pthread_cond_signal(&self->changed);
    while (self->taken == self->filled && !self->is_done)
        pthread_cond_wait(&self->changed, &self->lock);
    bool has_more = self->taken < self->filled;
    if (has_more) {
        *begin = self->batches[self->taken % BATCHES];
        *end = *begin + self->sizes[self->taken++ % BATCHES];
    }
    pthread_mutex_unlock(&self->lock);
    return has_more;
}

void ahead_stop(Fold *fold)
{
    Ahead *self = fold->ahead;
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->is_stopped = true;
    pthread_cond_signal(&self->changed);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    fold->ahead = NULL;
}
