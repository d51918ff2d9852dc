/* Patterns in which a star matches any text. */
#pragma once
#include "base/system.h"

struct string {
    const char *text;
    size_t length;
};

/* The texts between the stars. There is at least one part, and a part may be empty. */
struct pattern {
    const struct string *parts;
    size_t count;
};

bool pattern_matches(const struct pattern *pattern, const char *text, size_t length);
