/* The C form of a trace's layout. decoder.c builds it from a Layout (trace/layout.py), which Python has already
 * checked against the reader's limits. */
#pragma once
#include "decode.h"
#include "module.h"

/* trace/fields.py has the same numbers and explains them. SPECIAL is only used for `Field.decoding`. */
typedef enum { INTEGER, FLOAT, STRING, TEXT, ARRAY, STRUCT, VARIANT, BLOB, ABSENT, SPECIAL } Kind;
typedef enum { NUMBER, MAPPED, BOOLEAN, BIT_MAP } Form;

/* A register holds a decoded value that is needed again later, such as the length of an array. The first registers
 * are for the fields that have a role: those that control the decoding of a packet or an event. */
enum {
    MAGIC,
    STREAM_ID,
    STREAM_INSTANCE_ID,
    TIMESTAMP_BEGIN,
    TIMESTAMP_END,
    CONTENT_SIZE,
    PACKET_SIZE,
    EVENTS_DISCARDED,
    PACKET_SEQ_NUM,
    EVENT_ID,
    ROLES,
    NO_REGISTER = -1,
};

typedef struct {
    const char *text; /* UTF-8 */
    size_t size;
} Name;

/* A range of values. In an enumeration it has a label. In a variant it is the tags that choose one option. In a bit
 * map it is a flag, whose mask is in `low`. */
typedef struct {
    uint64_t low, high;
    uint32_t option;
    Name label;
} Range;

/* Most members are those of Field in trace/fields.py. */
typedef struct Field {
    Kind kind;
    Kind decoding; /* `kind`, or SPECIAL for a field that special.c decodes */
    uint32_t bits, align;
    uint32_t fixed_bits; /* `bits`, or 0 if the size varies */
    int32_t source, store;
    bool is_signed, big_endian, is_clock, is_counter;
    uint8_t base;
    uint64_t length;
    uint64_t least_bits; /* the smallest size that a value can have */
    uint32_t member_count, range_count;
    struct Field *members;
    Range *ranges;
    PyObject *key; /* the name, as a Python string */
    Name name;
    bool has_plain_name; /* It needs no escapes, in text or in JSON. */

    /* Only CTF 2 uses the members below. */
    bool is_variable, is_reversed, checks_order, copies_to_role;
    uint8_t unit;
    Form form;
    uint32_t copy_count, *copies;
    const char *expected; /* the only value that is allowed, of `length` bytes; or NULL */
} Field;

/* One kind of event. A scope is one of the structures of a packet or an event, such as the payload. It is NULL if
 * the metadata does not declare it. */
typedef struct {
    uint64_t id;
    uint32_t index; /* among the layout's classes */
    Field *context, *payload;
    struct Flat *flat; /* NULL if the class is not flat (flat.h) */
    /* The fields that a user sees. An index into them is called a slot. The packet's context comes first and ends at
     * `packet_end`. The stream's event context ends at `common_end`. The class's own context and its payload follow. */
    const Field **fields;
    uint32_t packet_end, common_end, payload_start, field_count;
    PyObject *key, *slots; /* the name; a dict from a field's name to its slot */
    Name name;
} EventClass;

/* An event header that has only an id and a timestamp in ns. Ours is like that, and so is LTTng's for the lower ids. */
typedef struct {
    const EventClass **classes; /* by id; NULL for one that is not declared */
    uint64_t id_mask, id_count; /* The ids below `id_count` have this form. */
    uint64_t time_mask;
    uint32_t time_byte, time_shift, bits;
} SimpleHeader;

typedef struct {
    uint64_t id;
    Field *packet_context, *event_header, *event_context;
    uint8_t role_bits[ROLES]; /* the size of the field that has each role, or 0 if there is none */
    bool has_clock;
    SimpleHeader simple;
    uint64_t frequency;
    int64_t offset;
    uint32_t event_count;
    EventClass *events; /* by id */
} StreamClass;

typedef struct {
    PyObject_HEAD
    Field *packet_header;
    uint8_t role_bits[ROLES];
    uint32_t stream_count, class_count, registers, most_fields;
    StreamClass *streams; /* by id */
    PyObject *kept;       /* a list that owns all the memory and objects above */
} Decoder;

static inline bool has_role(const Field *field)
{
    return (field->store != NO_REGISTER && field->store < ROLES) || field->copies_to_role;
}

static inline bool range_holds(const Field *field, const Range *range, uint64_t value)
{
    if (field->is_signed)
        return (int64_t)range->low <= (int64_t)value && (int64_t)value <= (int64_t)range->high;
    return range->low <= value && value <= range->high;
}

static inline bool is_unread(const Field *field, const Value *value)
{
    return field->is_counter && value->u == UINT64_MAX;
}
