/* A trace's layout, compiled from trace/layout.py's, which has checked it against the limits. */
#pragma once
#include "decode.h"
#include "module.h"

typedef enum { INTEGER, FLOAT, STRING, TEXT, ARRAY, STRUCT, VARIANT, BLOB, ABSENT, SPECIAL } Kind;
typedef enum { NUMBER, MAPPED, BOOLEAN, BIT_MAP } Form;

/* The registers of the fields that steer decoding. */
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

/* An enumeration's label, a bit map's flag with its mask in `low`, or the tags that choose a variant's option. */
typedef struct {
    uint64_t low, high;
    uint32_t option;
    Name label;
} Range;

typedef struct Field {
    Kind kind;
    Kind decoding; /* `kind`, or SPECIAL for a field that special.c decodes */
    uint32_t bits, align;
    uint32_t fixed_bits; /* `bits`, or 0 if the size varies */
    int32_t source, store;
    bool is_signed, big_endian, is_clock, is_counter;
    uint8_t base;
    uint64_t length;
    uint64_t least_bits; /* the fewest that it can take */
    uint32_t member_count, range_count;
    struct Field *members;
    Range *ranges;
    PyObject *key; /* the name */
    Name name;
    bool has_plain_name; /* It needs no escapes, in text or in JSON. */

    /* Only CTF 2 has the rest. */
    bool is_variable, is_reversed, checks_order, copies_to_role;
    uint8_t unit;
    Form form;
    uint32_t copy_count, *copies;
    const char *expected; /* `length` bytes, or NULL */
} Field;

/* A scope that the metadata leaves out is NULL. */
typedef struct {
    uint64_t id;
    uint32_t index; /* among the layout's classes */
    Field *context, *payload;
    struct Flat *flat; /* NULL if it is not */
    /* The fields that a user sees: the packet's end at `packet_end`, and the stream's at `common_end`. */
    const Field **fields;
    uint32_t packet_end, common_end, payload_start, field_count;
    PyObject *key, *slots; /* the name; a dict from a field's name to its slot */
    Name name;
} EventClass;

/* An event header of an id and a timestamp in ns, as ours is, and as LTTng's are for the lower ids. */
typedef struct {
    const EventClass **classes; /* by id; NULL for one that is not declared */
    uint64_t id_mask, id_count; /* The ids below `id_count` have this form. */
    uint64_t time_mask;
    uint32_t time_byte, time_shift, bits;
} SimpleHeader;

typedef struct {
    uint64_t id;
    Field *packet_context, *event_header, *event_context;
    uint8_t role_bits[ROLES]; /* 0 for a field that is not there */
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
