/* A program that knows LTTng-UST and not pmutrace. Its first argument names what it does. It is also a plug-in. */
#define _GNU_SOURCE
#define TRACEPOINT_CREATE_PROBES
#define TRACEPOINT_DEFINE
int inner(void);
void messages(void);
#include "provider.h"

#include <assert.h>
#include <dirent.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

static const char *argument;
static volatile long handled;
static sigjmp_buf jump;

int inner(void)
{
    tracepoint(app, tick, 7);
    return 2;
}

static void fields(void)
{
    static const long numbers[] = {0, -3, 6, 10, 258, INT64_MIN, INT64_MAX};
    static const int16_t items[] = {1, -2, 300, 4, 5, 6, 7, 8};
    static char large[20000];

    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        tracepoint(app, numbers, numbers[i]);
    tracepoint(app, lists, items, 0, NULL);
    tracepoint(app, lists, items, 3, "abcdefgh");
    tracepoint(app, lists, items, 8, "\303\251\"");
    tracepoint(app, lists, items, 1, memset(large, 'x', sizeof large - 1));
    tracepoint(app, hidden, 1, items, "one");
    tracepoint(app, hidden, 2, items + 1, "two");
    tracepoint(app, empty);
    tracepoint(app, tick, 1);
    tracepoint(app, tock, 2);
    messages();
}

static void nested(void)
{
    tracepoint(app, outer);
}

static void *touch(void *count)
{
    char *pages = mmap(NULL, (long)count * getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise(pages, (long)count * getpagesize(), MADV_NOHUGEPAGE);
    tracepoint(app, tick, (long)count);
    for (long i = 0; i < (long)count; i++) {
        pages[i * getpagesize()] = 1;
        for (int turn = 0; turn < 10; turn++)
            tracepoint(app, empty);
    }
    tracepoint(app, tock, (long)count);
    return NULL;
}

static void faults(void)
{
    pthread_t threads[4];

    for (long i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, touch, (void *)(100 * (i + 1)));
    for (long i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

static void *tick_tid(void *unused)
{
    tracepoint(app, tick, gettid());
    return unused;
}

static void brief_threads(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    int count = 0;

    for (int i = 0; i < 200; i++) {
        pthread_t thread;

        pthread_create(&thread, NULL, tick_tid, NULL);
        pthread_join(thread, NULL);
    }
    while (readdir(descriptors))
        count++;
    printf("%d\n", count);
}

static void family(void)
{
    tracepoint(app, tick, 1);
    if (!fork()) {
        tracepoint(app, tick, 2);
        execl("/proc/self/exe", "app", "nested", NULL);
    }
    wait(NULL);
    tracepoint(app, tick, 3);
}

static void *spin(void *unused)
{
    while (1)
        tracepoint(app, tick, 0);
    return unused;
}

/* Most of these forks find the other thread in a probe. */
static void busy_forks(void)
{
    pthread_t thread;
    int status;

    pthread_create(&thread, NULL, spin, NULL);
    for (int n = 1; n <= 20; n++) {
        if (!fork()) {
            tracepoint(app, tock, n);
            exit(0);
        }
        wait(&status);
        assert(status == 0);
    }
}

static void killed(void)
{
    for (long n = 0; n < 1000; n++)
        tracepoint(app, tick, n);
    raise(SIGKILL);
}

static void on_alarm(int number)
{
    int status;

    tracepoint(app, tock, handled);
    handled++;
    if (!strcmp(argument, "jump"))
        siglongjmp(jump, 1);
    if (!strcmp(argument, "exit")) {
        printf("%ld\n", handled);
        exit(0);
    }
    if (!strcmp(argument, "once"))
        sysv_signal(number, on_alarm);
    if (!strcmp(argument, "fork")) {
        if (!fork()) {
            handled = -1;
            return;
        }
        wait(&status);
        assert(status == 0);
    }
}

/* Each signal comes while the thread does little else than hit tracepoints. */
static void signals(void)
{
    static volatile long ticks, asked;
    long wanted = strcmp(argument, "fork") ? 40 : 10;
    struct sigaction old;

    (strcmp(argument, "once") ? signal : sysv_signal)(SIGALRM, on_alarm);
    sigaction(SIGALRM, NULL, &old);
    assert(old.sa_handler == on_alarm && !(old.sa_flags & SA_SIGINFO));
    sigsetjmp(jump, 1);
    while (handled < wanted) {
        if (handled < 0)
            _exit(0);
        if (asked == handled) {
            asked++;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 60}, NULL);
        }
        tracepoint(app, tick, ticks++);
    }
    assert(signal(SIGALRM, SIG_IGN) == on_alarm);
    printf("%ld %ld\n", handled, ticks);
}

static void on_queued(int number, siginfo_t *details, void *context)
{
    assert(details->si_value.sival_int == handled);
    tracepoint(app, tock, handled);
    handled++;
}

static void *queue(void *thread)
{
    for (int n = 0; n < 500; n++) {
        assert(!pthread_sigqueue(*(pthread_t *)thread, SIGRTMIN, (union sigval){n}));
        if (n % 10 == 9)
            usleep(1);
    }
    return NULL;
}

static void queued(void)
{
    pthread_t self = pthread_self(), sender;

    sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_queued, .sa_flags = SA_SIGINFO}, NULL);
    pthread_create(&sender, NULL, queue, &self);
    while (handled < 500)
        tracepoint(app, tick, 0);
}

static void lines(void)
{
    char line[32];

    do {
        puts("ready");
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            return;
        tracepoint(app, tick, atol(line));
        tracepoint(app, tock, atol(line));
    } while (1);
}

int main(int count, char **words)
{
#define PART(name)                \
    if (!strcmp(words[1], #name)) \
        return name(), 0;
    argument = words[count - 1];
    PART(fields) PART(nested) PART(faults) PART(brief_threads) PART(family) PART(killed) PART(signals) PART(queued)
    PART(lines) PART(busy_forks)
    return 2;
}
