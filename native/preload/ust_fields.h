/* The fields of an LTTng-UST event: their metadata, and their values for filters. */
#pragma once
#include "base/text.h"
#include "ust.h"
#include "value.h"

/* Add the lines of the event's declaration that follow its contexts. Returns false for a type that 2.13 has not. */
bool ust_add_layout(struct text *text, const struct ust_description *description, int level);

/* The size of the arguments that the probe gives a filter, or 0 if the payload has every field. */
size_t ust_size_of_arguments(const struct ust_class *class);

/* One value for each field. `arguments` may be NULL if the payload has every field. */
void ust_read_values(struct value *values, const struct ust_class *class, const char *payload, const char *arguments);
