/* Run pmc_read where rdpmc traps, with a signal handler that simulates the PMU and the kernel.
 *
 * Arguments: cap_user_rdpmc, index, width, offset, the register's value, and how often the page changes in mid-read.
 * Prints the count or "refused", the register that was asked for, and how often.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "counters/pmc.h"

static volatile struct perf_event_mmap_page page;
static volatile uint64_t raw, changes, asked, traps;

static void emulate(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];

    if (code[0] != 0x0f || code[1] != 0x33)
        abort();
    asked = (uint32_t)registers[REG_RCX];
    registers[REG_RAX] = (uint32_t)raw;
    registers[REG_RDX] = raw >> 32;
    registers[REG_RIP] += 2;
    if (traps++ < changes) {
        /* The event moves to the next register, which starts 1000 lower. The count stays. */
        page.lock += 2;
        page.index++;
        page.offset += 1000;
        raw -= 1000;
    }
}

int main(int argc, char **argv)
{
    uint64_t count;

    page.cap_user_rdpmc = atoi(argv[1]);
    page.index = atol(argv[2]);
    page.pmc_width = atoi(argv[3]);
    page.offset = atoll(argv[4]);
    raw = strtoull(argv[5], NULL, 10);
    changes = atoi(argv[6]);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
    if (pmc_read(&page, &count))
        printf("%lu", count);
    else
        printf("refused");
    printf(" %lu %lu\n", asked, traps);
    return 0;
}
