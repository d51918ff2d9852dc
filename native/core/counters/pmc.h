/* Read a hardware counter's register from user mode, by the protocol of perf_event_open(2). */
#pragma once
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>

#define ARM_USER_ACCESS 2 /* The "rdpmc" bit of config1. arm64 allows reads from user mode only if it is set. */

#if defined(__x86_64__)

#define PMC_TOPDOWN_METRICS (1u << 29) /* That register holds packed fractions, not a count. */

static inline bool pmc_register(uint32_t number, uint64_t *value)
{
    uint32_t low, high;

    if (number & PMC_TOPDOWN_METRICS)
        return false;
    __asm__ volatile("rdpmc" : "=a"(low), "=d"(high) : "c"(number) : "memory");
    *value = (uint64_t)high << 32 | low;
    return true;
}

#elif defined(__aarch64__)

/* The register's name is part of the instruction. */
#define PMC_CASE(number, name)                                      \
    case number:                                                    \
        __asm__ volatile("mrs %0, " name : "=r"(*value)::"memory"); \
        return true;
#define PMC_EVENT(number) PMC_CASE(number, "pmevcntr" #number "_el0")
#define PMC_TEN(tens)                                                                              \
    PMC_EVENT(tens##0) PMC_EVENT(tens##1) PMC_EVENT(tens##2) PMC_EVENT(tens##3) PMC_EVENT(tens##4) \
    PMC_EVENT(tens##5) PMC_EVENT(tens##6) PMC_EVENT(tens##7) PMC_EVENT(tens##8) PMC_EVENT(tens##9)

static inline bool pmc_register(uint32_t number, uint64_t *value)
{
    switch (number) {
        PMC_TEN() PMC_TEN(1) PMC_TEN(2) PMC_EVENT(30)
        PMC_CASE(31, "pmccntr_el0")
    }
    return false;
}

#else

static inline bool pmc_register(uint32_t number, uint64_t *value)
{
    (void)number, (void)value;
    return false;
}

#endif

/* Returns false if the register cannot be read now: the event is not on the PMU, or user access is off. */
static inline bool pmc_read(const volatile struct perf_event_mmap_page *page, uint64_t *count)
{
    uint32_t lock;
    uint64_t total;

    do {
        lock = page->lock;
        uint32_t index = page->index, width = page->pmc_width;
        uint64_t raw;

        if (!page->cap_user_rdpmc || !index || !width || width > 64 || !pmc_register(index - 1, &raw))
            return false;
        total = page->offset + ((int64_t)(raw << (64 - width)) >> (64 - width));
    } while (page->lock != lock);
    *count = total;
    return true;
}
