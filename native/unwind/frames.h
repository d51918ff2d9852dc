/* The call frame information of one ELF file. For each address, it says how to find the caller's frame. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* DWARF's numbers of the registers that unwinding follows. */
typedef struct {
    uint64_t sp, fp, ip;
    bool has_link_register;
} Machine;

/* Bytes that are being read. A read past the end gives zeros, and sets `is_bad`. */
typedef struct {
    const uint8_t *at, *end;
    bool is_bad;
} Input;

/* Where one of the caller's values is. AT_* gives the address of the value, and IS_* gives the value itself. */
typedef struct {
    enum { SAME, UNDEFINED, UNKNOWN, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION } how;
    int64_t offset; /* from the frame's address; for the frame's address itself, from `base` */
    uint64_t base;
    Input expression;
} Place;

/* How to get from a frame at one address to its caller's frame. */
typedef struct {
    Place frame, fp, return_address; /* The frame's address is the caller's stack pointer. */
    bool is_known, is_signal;
    uintptr_t function; /* the same for all addresses of one function */
} Rule;

typedef struct {
    uint64_t start;
    size_t offset;
} Function;

/* An .eh_frame section, with its entries sorted by address. */
typedef struct {
    Input section;
    uint64_t address;
    Function *functions;
    size_t count;
} Frames;

bool frames_index(Frames *); /* Returns false if memory is short. */
Rule frames_rule(const Frames *, const Machine *, uint64_t address);

static inline Input read_part(Input *in, uint64_t size)
{
    if (size > (size_t)(in->end - in->at)) {
        in->is_bad = true, in->at = in->end;
        return *in;
    }
    in->at += size;
    return (Input){in->at - size, in->at, false};
}

static inline uint64_t read_unsigned(Input *in, size_t size)
{
    uint64_t value = 0;
    Input part = read_part(in, size);
    memcpy(&value, part.at, part.end - part.at);
    return value;
}

static inline int64_t read_signed(Input *in, size_t size)
{
    return (int64_t)(read_unsigned(in, size) << (64 - 8 * size)) >> (64 - 8 * size);
}

static inline uint64_t read_leb128(Input *in, bool is_signed)
{
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        value |= ((byte = read_unsigned(in, 1)) & 127) << shift;
        shift += 7;
    } while (byte & 128 && shift < 64);
    return is_signed && byte & 64 && shift < 64 ? value | UINT64_MAX << shift : value;
}
