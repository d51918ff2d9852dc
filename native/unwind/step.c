/* Go from a frame to its caller's. */
#include "step.h"

enum { MAX_OPERANDS = 16, LINK_REGISTER = 30, ARM64_SIGRETURN_CONTEXT = 128 + 176 + 8 };
/* On arm64 the bits above a user's address may hold a signature. */
#define ARM64_ADDRESS (((uint64_t)1 << 48) - 1)

/* DW_OP_* */
enum {
    DEREF = 0x06, CONST1U = 0x08, CONST8S = 0x0f, CONSTU, CONSTS, DUP, DROP,
    AND = 0x1a, MINUS = 0x1c, MUL = 0x1e, OR = 0x21, PLUS, PLUS_UCONST, SHL, SHR, GE = 0x2a,
    LIT0 = 0x30, LIT31 = 0x4f, BREG0 = 0x70, BREG31 = 0x8f,
};

typedef struct {
    const Machine *machine;
    const StackCopy *copy;
    const Registers *registers;
} Context;

static bool load(const StackCopy *copy, uint64_t address, uint64_t *value)
{
    uint64_t offset = address - copy->address;
    return copy->size >= sizeof *value && offset <= copy->size - sizeof *value &&
           memcpy(value, copy->bytes + offset, sizeof *value);
}

static bool get_register(const Context *self, uint64_t number, uint64_t *value)
{
    const Registers *now = self->registers;
    if (number == self->machine->sp || number == self->machine->ip) {
        *value = number == self->machine->sp ? now->sp : now->ip;
        return true;
    }
    if (number == self->machine->fp) {
        *value = now->fp;
        return now->has_fp;
    }
    *value = now->lr;
    return number == LINK_REGISTER && now->has_lr;
}

static bool combine(uint8_t code, uint64_t *a, uint64_t b)
{
    switch (code) {
    case AND: return *a &= b, true;
    case OR: return *a |= b, true;
    case PLUS: return *a += b, true;
    case MINUS: return *a -= b, true;
    case MUL: return *a *= b, true;
    case SHL: return *a = b < 64 ? *a << b : 0, true;
    case SHR: return *a = b < 64 ? *a >> b : 0, true;
    case GE: return *a = (int64_t)*a >= (int64_t)b, true;
    }
    return false;
}

/* Evaluate a DWARF expression. This is enough for the PLT, signal frames, realigned frames and assembly. */
static bool evaluate(const Context *self, Input in, uint64_t first, uint64_t *value)
{
    uint64_t stack[MAX_OPERANDS] = {first}, *top = stack;
    for (bool is_good = true; in.at < in.end;) {
        uint8_t code = read_unsigned(&in, 1);
        if (top == stack + MAX_OPERANDS - 1)
            return false;
        if (code >= LIT0 && code <= LIT31) {
            *++top = code - LIT0;
        } else if (code >= BREG0 && code <= BREG31) {
            is_good = get_register(self, code - BREG0, ++top);
            *top += read_leb128(&in, true);
        } else if (code >= CONST1U && code <= CONST8S) {
            size_t size = 1 << (code - CONST1U) / 2;
            *++top = code & 1 ? (uint64_t)read_signed(&in, size) : read_unsigned(&in, size);
        } else if (code == CONSTU || code == CONSTS) {
            *++top = read_leb128(&in, code == CONSTS);
        } else if (code == PLUS_UCONST) {
            *top += read_leb128(&in, false);
        } else if (code == DEREF) {
            is_good = load(self->copy, *top, top);
        } else if (code == DUP) {
            top[1] = top[0], top++;
        } else if ((is_good = top > stack)) {
            top--;
            is_good = code == DROP || combine(code, top, top[1]);
        }
        if (!is_good)
            return false;
    }
    *value = *top;
    return !in.is_bad;
}

/* Get the caller's value of the register `number`. `frame` is the frame's address. */
static bool recover(const Context *self, const Place *place, uint64_t number, uint64_t frame, uint64_t *value)
{
    switch (place->how) {
    case SAME:
        return get_register(self, number, value);
    case IN_REGISTER:
        return get_register(self, place->base, value) && (*value += place->offset, true);
    case AT_OFFSET:
        /* In an epilogue, the rule still puts a popped register on the stack, below the stack pointer. */
        if (frame + place->offset < self->registers->sp && frame + place->offset < self->copy->address)
            return get_register(self, number, value);
        return load(self->copy, frame + place->offset, value);
    case IS_OFFSET:
        return *value = frame + place->offset, true;
    case AT_EXPRESSION:
        return evaluate(self, place->expression, frame, value) && load(self->copy, *value, value);
    case IS_EXPRESSION:
        return evaluate(self, place->expression, frame, value);
    default:
        return false;
    }
}

/* arm64's trampoline has no rule for the interrupted registers: they are x29, x30, sp and pc of its sigcontext. */
static Step leave_arm64_signal(const StackCopy *copy, Registers *now)
{
    uint64_t at = now->sp + ARM64_SIGRETURN_CONTEXT + 29 * 8;
    now->has_fp = now->has_lr = true;
    return load(copy, at, &now->fp) && load(copy, at + 8, &now->lr) && load(copy, at + 16, &now->sp) &&
                   load(copy, at + 24, &now->ip)
               ? STEPPED
               : CUT;
}

Step step_out(const Machine *machine, const StackCopy *copy, const Rule *rule, Registers *now)
{
    if (!rule->is_known)
        return BROKEN;
    if (rule->is_signal && machine->has_link_register)
        return leave_arm64_signal(copy, now);
    if (rule->return_address.how == UNDEFINED)
        return OUTERMOST;
    Context context = {machine, copy, now};
    Registers caller = {0};
    if (!recover(&context, &rule->frame, UINT64_MAX, 0, &caller.sp))
        return BROKEN;
    if (!recover(&context, &rule->return_address, LINK_REGISTER, caller.sp, &caller.ip))
        return caller.sp > copy->address + copy->size ? CUT : BROKEN;
    caller.has_fp = recover(&context, &rule->fp, machine->fp, caller.sp, &caller.fp);
    if (machine->has_link_register)
        caller.ip &= ARM64_ADDRESS;
    /* Only a function that keeps its return address in a register can have no frame. */
    if (!rule->is_signal && (caller.sp < now->sp || (caller.sp == now->sp && !now->has_lr)))
        return BROKEN;
    *now = caller;
    return caller.ip ? STEPPED : OUTERMOST;
}

Step step_by_frame_pointer(const Machine *machine, const StackCopy *copy, Registers *now)
{
    Registers caller = {.sp = now->fp + 16, .has_fp = true};
    if (now->has_fp && !now->fp)
        return OUTERMOST;
    if (!now->has_fp || now->fp < now->sp || now->fp % 8 || !load(copy, now->fp, &caller.fp) ||
        !load(copy, now->fp + 8, &caller.ip) || !caller.ip)
        return BROKEN;
    if (machine->has_link_register)
        caller.ip &= ARM64_ADDRESS;
    *now = caller;
    return STEPPED;
}
