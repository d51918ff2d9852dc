/* Commands that change the process as programs do, or say what the core has changed. */
#include <signal.h>
#include <string.h>
#include <sys/wait.h>

#include "driver.h"

#define SOFT_LIMIT 256
#define NAMED_DESCRIPTORS 10 /* A shell can name the descriptors below this, so the core must leave them free. */
#define UNUSED __attribute__((unused))

static struct rlimit limit;
static sigset_t blocked;
static void (*handlers[SIGSYS])(int);
static int own_file, own_count;

static void *handler_of(int signal)
{
    struct sigaction action = {0};

    sigaction(signal, NULL, &action);
    return action.sa_handler;
}

void program_begin(void)
{
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = SOFT_LIMIT;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int signal = 1; signal < SIGSYS; signal++)
        handlers[signal] = handler_of(signal);
    own_file = syscall(SYS_memfd_create, "own", 0);
}

static bool is_untouched(int fd)
{
    struct stat status;

    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && !status.st_nlink && !status.st_size;
}

/* Answers with a word for each kind of harm. */
static void harm(char **arguments UNUSED)
{
    struct rlimit now;
    sigset_t mask = {0}, pending;

    getrlimit(RLIMIT_NOFILE, &now);
    if (memcmp(&now, &limit, sizeof now))
        printf("limit ");
    sigprocmask(SIG_BLOCK, NULL, &mask);
    sigpending(&pending);
    for (int signal = 1; signal < SIGSYS; signal++)
        if (handlers[signal] != handler_of(signal) || sigismember(&mask, signal) != sigismember(&blocked, signal)
            || sigismember(&pending, signal))
            printf("signal ");
    for (int fd = own_file; fd <= own_file + own_count; fd++)
        if (!is_untouched(fd))
            printf("descriptor ");
    for (int fd = own_file + own_count + 1; fd < NAMED_DESCRIPTORS; fd++)
        if (fcntl(fd, F_GETFD) >= 0)
            printf("leak ");
}

/* Argument: COUNT. It closes all descriptors except the first few, as a daemon does, and then opens COUNT new ones. */
static void reuse_descriptors(char **arguments)
{
    require(syscall(SYS_close_range, own_file + 1, ~0u, 0) == 0);
    for (own_count = 0; own_count < atoi(arguments[0]) && dup(own_file) >= 0; own_count++)
        continue;
}

static void lower_hard_limit(char **arguments UNUSED)
{
    limit.rlim_max = limit.rlim_cur;
    require(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

/* Argument: BYTES, or -1 for no limit. */
static void limit_file_size(char **arguments)
{
    require(setrlimit(RLIMIT_FSIZE, &(struct rlimit){atol(arguments[0]), RLIM_INFINITY}) == 0);
}

static void become(char **arguments)
{
    require(setgid(atoi(arguments[0])) == 0 && setuid(atoi(arguments[0])) == 0);
}

int wait_for(pid_t child)
{
    int status;

    require(child > 0 && waitpid(child, &status, 0) == child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

/* The child answers with its pid, and then handles all commands until `exit`. The parent answers `exit`. */
static void hand_over(pid_t child)
{
    if (child)
        printf("status %d", wait_for(child));
    else
        printf("%d", getpid());
}

static void fork_with_handlers(char **arguments UNUSED)
{
    hand_over(fork());
}

static void clone_bare(char **arguments UNUSED)
{
    hand_over(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
}

static void exit_child(char **arguments UNUSED)
{
    _exit(0);
}

const struct command program_commands[] = {
    {"harm", harm}, {"reuse_descriptors", reuse_descriptors}, {"lower_hard_limit", lower_hard_limit},
    {"limit_file_size", limit_file_size}, {"become", become}, {"fork", fork_with_handlers}, {"clone", clone_bare},
    {"exit", exit_child}, {0},
};
