/* Commands that write events from the main thread. */
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

#define OWN_ERRNO EDOM
#define KEEPING_ERRNO(statement)     \
    do {                             \
        errno = OWN_ERRNO;           \
        statement;                   \
        require(errno == OWN_ERRNO); \
    } while (0)

static struct source tick;

static void declare(struct source *source, const char *name, const char *codes, const char *const *fields)
{
    const struct event_class *class;

    /* If there is no memory, a language binding refuses the declaration, and the program may try again. */
    while (!(class = source_declare(&(struct declaration){SOURCE_TRACEPOINT, name, codes, fields})))
        continue;
    source_init(source, (struct subject){class, .name = {class->name, strlen(class->name)}});
}

static void write_slowly(struct source *source, const struct value *fields)
{
    if (!tracer_is_recording() || !source_is_enabled(source))
        return;
    require(event_write(tracer_thread(), &(struct event){source, fields, .wanted = ALL_CHANNELS}) == EVENT_DONE);
}

static bool write_quickly(const struct value fields[3])
{
    struct quick_event event;
    char *cursor = own_thread ? quick_begin(&event, &tick, own_thread, 0, 16 + value_size(&fields[2])) : NULL;

    if (!cursor)
        return false;
    for (size_t i = 0; i < 3; i++)
        cursor = put_value(cursor, &fields[i], NULL);
    quick_commit(&event, cursor);
    return true;
}

bool emit_tick(int64_t writer, int64_t n, const char *text, bool may_be_quick)
{
    struct value fields[] = {value_number(CODE_S64, writer), value_number(CODE_S64, n), value_text(text, strlen(text))};
    bool was_quick;

    KEEPING_ERRNO(was_quick = may_be_quick && write_quickly(fields));
    if (!was_quick)
        KEEPING_ERRNO(write_slowly(&tick, fields));
    return was_quick;
}

static void start(char **arguments __attribute__((unused)))
{
    KEEPING_ERRNO(require(tracer_start(0) == 0));
    KEEPING_ERRNO(declare(&tick, "test:tick", "qqs", (const char *[]){"writer", "n", "text"}));
}

/* Arguments: FIRST COUNT TEXT_SIZE. It answers with the number of events that took the quick path, and then with the n
 * of each event during which a system call was made to fail. */
static void emit(char **arguments)
{
    long first = atol(arguments[0]), count = atol(arguments[1]), size = atol(arguments[2]), quick = 0;
    char *text = memset(calloc(1, size + 1), 'x', size);
    bool *was_disturbed = calloc(1, count);

    for (long i = 0; i < count; i++) {
        faults_met = 0;
        quick += emit_tick(0, first + i, text, true);
        was_disturbed[i] = faults_met;
    }
    printf("%ld", quick);
    for (long i = 0; i < count; i++)
        if (was_disturbed[i])
            printf(" %ld", first + i);
    free(was_disturbed);
    free(text);
}

static void write_kind(const char *name, const char *codes, char **fields, int64_t n)
{
    struct value values[MAX_FIELDS];
    struct source source;

    for (size_t i = 0; codes[i]; i++) {
        if (codes[i] == CODE_STRING || codes[i] == CODE_BYTES)
            values[i] = (struct value){.text = "abc", .length = 3, .code = codes[i]};
        else if (codes[i] == CODE_DOUBLE)
            values[i] = (struct value){.real = n, .code = CODE_DOUBLE};
        else
            values[i] = value_number(codes[i], n);
    }
    KEEPING_ERRNO(declare(&source, name, codes, (const char *const *)fields));
    KEEPING_ERRNO(write_slowly(&source, values));
    KEEPING_ERRNO(source_free(&source));
}

/* Arguments: N NAME CODES FIELD... It writes one event in which each number is N and each text is "abc". It answers
 * with the number of system calls that were made to fail. */
static void kind(char **arguments)
{
    faults_met = 0;
    write_kind(arguments[1], arguments[2], arguments + 3, atol(arguments[0]));
    printf("%u", faults_met);
}

/* Arguments: COUNT CODES FIELD... It writes one event each of COUNT new kinds. */
static void kinds(char **arguments)
{
    char name[32];

    for (long n = 0; n < atol(arguments[0]); n++) {
        snprintf(name, sizeof name, "kind:%ld", n);
        write_kind(name, arguments[1], arguments + 2, n);
    }
}

/* Argument: COUNT. It loses that many events, as a language binding does when it cannot get their fields. */
static void lose(char **arguments)
{
    for (long count = atol(arguments[0]); count; count--)
        KEEPING_ERRNO(write_slowly(&tick, NULL));
}

/* Make the core do its periodic work now. */
static void end_tick(char **arguments __attribute__((unused)))
{
    store_relaxed(tracer.coarse_tick_start, 0);
    KEEPING_ERRNO(tracer_is_recording());
}

/* Arguments: N PAGES. It writes the events N and N + 1, with PAGES page faults between them. */
static void touch(char **arguments)
{
    size_t size = atol(arguments[1]) * page_size();
    volatile char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise((void *)memory, size, MADV_NOHUGEPAGE);
    emit_tick(0, atol(arguments[0]), "", true);
    for (size_t at = 0; at < size; at += page_size())
        memory[at] = 1;
    emit_tick(0, atol(arguments[0]) + 1, "", true);
    munmap((void *)memory, size);
}

const struct command event_commands[] = {
    {"start", start}, {"emit", emit}, {"kind", kind}, {"kinds", kinds}, {"lose", lose}, {"end_tick", end_tick},
    {"touch", touch}, {0},
};
