/* The fields of an LTTng-UST event: their metadata, and their values for filters. */
#pragma once
#include "base/text.h"
#include "ust.h"
#include "value.h"

/* Add the lines of the event's declaration that follow its contexts. Returns false if a field has a type that LTTng-UST
 * 2.13 cannot record. */
bool ust_add_layout(struct text *text, const struct ust_description *description, int level);

/* The size of the arguments that the probe passes to a filter. It is 0 if the payload has every field, since they are
 * then not needed. */
size_t ust_size_of_arguments(const struct ust_class *class);

/* Fill in one value for each field. `arguments` may be NULL if the payload has every field. */
void ust_read_values(struct value *values, const struct ust_class *class, const char *payload, const char *arguments);
