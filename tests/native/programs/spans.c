/* Spans from pmutrace.h. This is C and C++. */
#include <pmutrace.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **words)
{
    long i, page = sysconf(_SC_PAGESIZE);
    char name[32], *pages = (char *)mmap(0, 100 * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    (void)words;
    pmutrace_span_begin("outer");
    pmutrace_span_begin("touch");
    for (i = 0; i < 100; i++)
        pages[i * page] = 1;
    pmutrace_span_end();
    for (i = 0; count > 1 && i < 6000; i++) {
        sprintf(name, "made up %ld", i);
        pmutrace_span_begin(name);
    }
    for (i = 0; count > 1 && i < 6000; i++)
        pmutrace_span_end();
#ifdef __cplusplus
    try {
        pmutrace::Span span("thrown");
        throw 1;
    } catch (int) {
    }
#endif
    pmutrace_span_end();
    puts("done");
    return 0;
}
