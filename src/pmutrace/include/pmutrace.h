/* Spans for C and C++ programs. There is nothing to link.
 *
 *     cc $(pmutrace config --cflags) app.c -o app
 *     pmutrace record --native -- ./app
 *
 * In a program that pmutrace has not started, each call is a test and a branch.
 *
 * SPDX-License-Identifier: MIT
 */
#ifndef PMUTRACE_H
#define PMUTRACE_H

#define PMUTRACE_INLINE_ static __inline__ __attribute__((always_inline, no_instrument_function, unused))

struct pmutrace_spans_ {
    void (*begin)(const char *name);
    void (*end)(void);
};

/* Returns a null pointer unless pmutrace's library is preloaded. This needs assembly: in a program that is not
 * position-independent, the linker would resolve a weak symbol in C to null once and for all. */
PMUTRACE_INLINE_ const struct pmutrace_spans_ *pmutrace_library_(void)
{
    const struct pmutrace_spans_ *found;

#if defined(__linux__) && defined(__LP64__) && defined(__x86_64__)
    __asm__(".weak pmutrace_spans_1\n\t"
            "{movq pmutrace_spans_1@GOTPCREL(%%rip), %0|mov %0, QWORD PTR pmutrace_spans_1@GOTPCREL[rip]}"
            : "=r"(found));
#elif defined(__linux__) && defined(__LP64__) && defined(__aarch64__)
    __asm__(".weak pmutrace_spans_1\n\t"
            "adrp %0, :got:pmutrace_spans_1\n\t"
            "ldr %0, [%0, :got_lo12:pmutrace_spans_1]"
            : "=r"(found));
#else
    static const struct pmutrace_spans_ *none;

    found = none;
#endif
    return found;
}

/* Begin a span in this thread. The name is copied. Spans nest. */
PMUTRACE_INLINE_ void pmutrace_span_begin(const char *name)
{
    const struct pmutrace_spans_ *library = pmutrace_library_();

    if (library)
        library->begin(name);
}

/* End the innermost span of this thread. */
PMUTRACE_INLINE_ void pmutrace_span_end(void)
{
    const struct pmutrace_spans_ *library = pmutrace_library_();

    if (library)
        library->end();
}

#undef PMUTRACE_INLINE_

#ifdef __cplusplus
extern "C++" {
namespace pmutrace {

/* A span that lasts as long as this object. */
class Span {
public:
    __attribute__((always_inline, no_instrument_function)) explicit Span(const char *name)
    {
        pmutrace_span_begin(name);
    }

    __attribute__((always_inline, no_instrument_function)) ~Span()
    {
        pmutrace_span_end();
    }

private:
    Span(const Span &);
    Span &operator=(const Span &);
};

}
}
#endif

#endif
