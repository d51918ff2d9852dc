/* The structures through which a probe of LTTng-UST 2.13 talks to its tracer.
 *
 * Only the members that are used have names. A test checks each offset against LTTng's own headers.
 */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define UST_INTERFACE 3 /* The major version of a provider. */

/* What a provider says about its events. */

struct ust_type {
    enum { UST_INTEGER, UST_STRING, UST_FLOAT, UST_DYNAMIC, UST_ENUM, UST_ARRAY, UST_SEQUENCE } kind;
    uint32_t own_size;
    union {
        struct {
            unsigned bits;
            unsigned short alignment;
            unsigned is_signed : 1, is_reversed : 1;
            unsigned base;
        } integer;
        struct {
            unsigned exponent_bits, mantissa_bits;
        } real;
        struct {
            const struct ust_labels *labels;
            const struct ust_type *integer;
        } enumeration;
        struct {
            const struct ust_type *element;
            unsigned length, alignment, is_text;
        } array;
        struct {
            const char *length_name; /* NULL for the field before. */
            const struct ust_type *element;
            unsigned alignment, is_text;
        } sequence;
    };
};

struct ust_label {
    uint32_t own_size;
    struct ust_bound {
        unsigned long long value;
        unsigned is_signed : 1;
    } first, last;
    const char *text;
    unsigned is_automatic : 1; /* Its value is one more than the last one before it. */
};

struct ust_labels {
    uint32_t own_size;
    const char *name;
    const struct ust_label *const *items;
    unsigned count;
};

struct ust_field {
    uint32_t own_size;
    const char *name;
    const struct ust_type *type;
    unsigned is_only_for_filters : 1, is_length : 1;
};

struct ust_class {
    uint32_t own_size;
    const struct ust_field *const *fields;
    size_t field_count;
    void (*probe)(void);
    const char *signature;
};

struct ust_description {
    uint32_t own_size;
    const char *name;
    const struct ust_provider *provider;
    const struct ust_class *class;
    const int **level; /* These two are NULL unless the provider sets them. */
    const char **model;
};

struct ust_provider {
    uint32_t own_size;
    const char *name;
    const struct ust_description *const *events;
    unsigned event_count;
    uint32_t interface;
};

/* What a probe is given, and what it passes back. */

struct ust_call {
    const char *arguments; /* The probe stores a size here but never reads it, so we use this place for a pointer. */
    void *ip;
};

struct ust_reservation {
    uint32_t own_size;
    struct ust_recorder *recorder;
    union {
        size_t size; /* The probe sets this and never reads it again. */
        char *start;
    };
    int alignment;
    struct ust_call *call;
    char *cursor;
};

struct ust_writer {
    uint32_t own_size;
    void *unused;
    int (*reserve)(struct ust_reservation *reservation); /* It returns a negative number to drop the event. */
    void (*commit)(struct ust_reservation *reservation);
    void (*write)(struct ust_reservation *reservation, const void *bytes, size_t size, size_t alignment);
    void (*write_string)(struct ust_reservation *reservation, const char *string, size_t size);
    void (*write_text)(struct ust_reservation *reservation, const char *text, size_t size);
};

struct ust_session {
    uint32_t own_size;
    void *unused;
    int is_active;
};

struct ust_channel {
    uint32_t own_size;
    void *unused;
    int kind;
    const void *buffer;
    int is_enabled;
    const struct ust_session *session;
};

struct ust_buffer {
    uint32_t own_size;
    const struct ust_channel *channel;
    void *unused;
    const struct ust_writer *writer;
};

struct ust_recorder {
    uint32_t own_size;
    struct ust_event *event;
    void *unused;
    const struct ust_buffer *buffer;
};

enum ust_verdict { UST_ACCEPT, UST_REJECT };

struct ust_event {
    uint32_t own_size;
    void *unused;
    int kind; /* 0 is LTTng's kind for an event that is recorded. */
    struct ust_recorder *recorder;
    int is_enabled, has_filter;
    /* `arguments` has 8 bytes for each field, except for the length of a sequence. An array or a sequence has 16 bytes:
     * a count and an address. */
    enum ust_verdict (*filter)(struct ust_event *event, const char *arguments, struct ust_call *call, void *unused);
};
