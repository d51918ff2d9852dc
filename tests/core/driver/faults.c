/* Make the core's system calls fail. A site's number is its place in the section `call_sites`. */
#include <string.h>
#include <sys/mman.h>

#include "driver.h"

extern const struct call_site __start_call_sites[], __stop_call_sites[];

#define SITE_COUNT (__stop_call_sites - __start_call_sites)

/* Forks share these. */
static struct record {
    long calls, failures, first, count;
    int error;
} *records;

static bool is_paused;
__thread unsigned faults_met;

void faults_begin(void)
{
    records = mmap(NULL, SITE_COUNT * sizeof *records, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(records != MAP_FAILED);
}

/* Relaxed, since any stronger order would hide the core's races from ThreadSanitizer. */
int fault_for(const struct call_site *site)
{
    if (is_paused)
        return 0;
    struct record *record = &records[site - __start_call_sites];
    long call = __atomic_fetch_add(&record->calls, 1, __ATOMIC_RELAXED);

    if (call < record->first || call >= record->first + record->count)
        return 0;
    __atomic_fetch_add(&record->failures, 1, __ATOMIC_RELAXED);
    faults_met++;
    return record->error;
}

bool has_called(const char *file)
{
    for (long i = 0; i < SITE_COUNT; i++)
        if (strstr(__start_call_sites[i].file, file) && load_relaxed(records[i].calls))
            return true;
    return false;
}

static void sites(char **arguments __attribute__((unused)))
{
    for (const struct call_site *site = __start_call_sites; site < __stop_call_sites; site++)
        printf("%s %d %s\t", site->file, site->line, site->call);
}

/* Arguments: SITE FIRST COUNT ERRNO. COUNT calls at that site will fail, starting with call number FIRST. */
static void fail(char **arguments)
{
    struct record *record = &records[atol(arguments[0])];

    record->first = atol(arguments[1]);
    record->count = atol(arguments[2]);
    record->error = atoi(arguments[3]);
}

/* Argument: 1 to pause, or 0 to resume. During a pause, calls neither fail nor are counted. */
static void pause_faults(char **arguments)
{
    is_paused = atoi(arguments[0]);
}

static void calls(char **arguments __attribute__((unused)))
{
    for (long i = 0; i < SITE_COUNT; i++)
        printf("%ld %ld ", records[i].calls, records[i].failures);
}

const struct command fault_commands[] = {
    {"sites", sites}, {"fail", fail}, {"pause_faults", pause_faults}, {"calls", calls}, {0},
};
