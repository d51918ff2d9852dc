/* Intercept the registration of LTTng-UST providers, and attach our own probe to each of their tracepoints.
 *
 * Every call is also passed on to liblttng-ust, so LTTng works as it would without this library. We call the loader and
 * LTTng outside the guard, because they allocate memory and take locks, and the program may be tracing those.
 */
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/memory.h"
#include "listing.h"
#include "signals.h"
#include "start.h"
#include "unloading.h"
#include "ust_fields.h"
#include "ust_probe.h"

/* The functions of liblttng-ust, and of liblttng-ust-tracepoint. */
struct lttng {
    void *(*add_provider)(const struct ust_provider *provider);
    void (*remove_provider)(void *handle);
    /* add_probe and remove_probe do not wait for the threads that are in a probe. wait_for_probes does. */
    int (*add_probe)(const char *provider, const char *event, void (*probe)(void), void *data, const char *signature);
    int (*remove_probe)(const char *provider, const char *event, void (*probe)(void), void *data);
    void (*wait_for_probes)(void);
};

struct registration {
    struct lttng lttng;
    void *handle; /* What LTTng returned for this provider. */
    const struct ust_provider *provider;
    struct listed listed;
    struct tracepoint *tracepoints[]; /* NULL if it could not be declared. Its `class` is NULL if LTTng refused it. */
};

static pid_t first_pid;

static bool look_up(struct lttng *lttng, void *library)
{
    return (lttng->add_provider = dlsym(library, "lttng_ust_probe_register"))
        && (lttng->remove_provider = dlsym(library, "lttng_ust_probe_unregister"))
        && (lttng->add_probe = dlsym(library, "lttng_ust_tp_probe_register_queue_release"))
        && (lttng->remove_probe = dlsym(library, "lttng_ust_tp_probe_unregister_queue_release"))
        && (lttng->wait_for_probes = dlsym(library, "lttng_ust_tp_probe_prune_release_queue"));
}

/* A library that dlopen has loaded is not in the global scope. We then find liblttng-ust among the dependencies of the
 * provider's own file. */
static bool find_lttng(struct lttng *lttng, const struct ust_provider *provider)
{
    Dl_info file;

    if (look_up(lttng, RTLD_NEXT))
        return true;
    const char *names[] = {dladdr(provider, &file) ? file.dli_fname : "", "liblttng-ust.so.1"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        void *library = names[i][0] ? dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD) : NULL;
        bool is_found = library && look_up(lttng, library);

        if (library)
            dlclose(library);
        if (is_found)
            return true;
    }
    return false;
}

/* Returns why it cannot be recorded, or NULL. */
static const char *declare(struct tracepoint **tracepoint, const struct ust_description *description, const char *name)
{
    size_t count = description->class->field_count;
    int level = description->level ? **description->level : DEFAULT_LEVEL;
    const char *fields[NO_FIELD];
    char codes[NO_FIELD + 1] = "";
    struct text layout = {0};

    if (count > NO_FIELD)
        return "it has more than 255 fields";
    for (size_t i = 0; i < count; i++) {
        fields[i] = description->class->fields[i]->name;
        codes[i] = CODE_IN_PAYLOAD;
    }
    bool is_known = level >= 0 && ust_add_layout(&layout, description, level);
    text_add_bytes(&layout, "", 1);
    struct declaration declaration = {SOURCE_TRACEPOINT, name, codes, fields};
    const struct event_class *class = NULL;
    if (is_known && !layout.has_failed)
        class = source_declare_with_layout(&declaration, (struct layout){layout.bytes, level});
    text_free(&layout);
    if (!is_known)
        return "its level, or the type of a field, is not one of LTTng's";
    if (class)
        *tracepoint = tracepoint_get(description->class, (struct subject){class, .name = {class->name, strlen(name)}});
    return *tracepoint ? NULL : "the program had no memory";
}

static void declare_all(struct registration *registration)
{
    const struct ust_provider *provider = registration->provider;

    for (unsigned i = 0; i < provider->event_count; i++) {
        struct tracepoint **tracepoint = &registration->tracepoints[i];
        char name[strlen(provider->name) + 1 + strlen(provider->events[i]->name) + 1];

        stpcpy(stpcpy(stpcpy(name, provider->name), ":"), provider->events[i]->name);
        const char *problem = declare(tracepoint, provider->events[i], name);
        if (problem) {
            tracer_note("the events of %s were neither recorded nor counted: %s", name, problem);
            continue;
        }
        listing_name(&registration->listed, (*tracepoint)->source.subject.class);
        listing_fields(&registration->listed, provider->events[i]->class);
    }
    listing_add(&registration->listed);
}

static void add_probes(struct registration *registration)
{
    const struct ust_provider *provider = registration->provider;

    for (unsigned i = 0; i < provider->event_count; i++) {
        struct tracepoint *tracepoint = registration->tracepoints[i];
        const struct ust_class *class = provider->events[i]->class;
        const char *name = provider->events[i]->name;

        if (!tracepoint)
            continue;
        if (registration->lttng.add_probe(provider->name, name, class->probe, &tracepoint->event, class->signature)) {
            tracepoint->class = NULL;
            preload_note("the events of %s:%s were neither recorded nor counted: LTTng-UST refused the probe; do two "
                "providers give it different arguments?", provider->name, name);
        }
    }
}

/* If there is no memory for a registration, the provider gets this handle. It then stays registered with LTTng. */
static char no_registration;

EXPORTED void *lttng_ust_probe_register(const struct ust_provider *provider)
{
    int errno_before = errno;
    struct lttng lttng = {0};
    bool is_known = find_lttng(&lttng, provider) && provider->interface == UST_INTERFACE;
    void *handle = lttng.add_provider ? lttng.add_provider(provider) : &no_registration;
    size_t size = sizeof(struct registration) + (is_known ? provider->event_count * sizeof(struct tracepoint *) : 0);
    struct registration *registration = NULL;

    if (!handle)
        return NULL;
    is_known &= preload_start();
    if (guard_enter()) {
        first_pid = first_pid ?: getpid();
        if ((registration = memory_allocate(size)))
            *registration = (struct registration){lttng, handle, .provider = is_known ? provider : NULL};
        if (registration && is_known)
            declare_all(registration);
        guard_leave();
    }
    if (registration && is_known)
        add_probes(registration);
    else
        preload_note("the events of the provider %s were neither recorded nor counted: %s", provider->name,
            registration ? "its LTTng-UST has another interface than 2.13" : "the program had no memory");
    errno = errno_before;
    return registration ?: (void *)&no_registration;
}

static void remove_probes(struct registration *registration)
{
    const struct ust_provider *provider = registration->provider;

    for (unsigned i = 0; i < provider->event_count; i++) {
        struct tracepoint *tracepoint = registration->tracepoints[i];

        if (tracepoint && tracepoint->class)
            registration->lttng.remove_probe(
                provider->name, provider->events[i]->name, tracepoint->class->probe, &tracepoint->event);
    }
    registration->lttng.wait_for_probes();
}

static void free_registration(struct registration *registration)
{
    if (registration->provider) {
        listing_remove(&registration->listed);
        /* Release the last one first. If the provider comes again, it then finds each at the start of the list. */
        for (unsigned i = registration->provider->event_count; i--;)
            if (registration->tracepoints[i])
                tracepoint_release(registration->tracepoints[i]);
    }
    memory_free(registration);
}

/* To remove a provider, LTTng waits until no thread is in a probe. After a fork, or after a signal handler that has not
 * returned, it may wait for ever. Nothing is unmapped at exit, so the provider can then stay registered. */
static bool should_stay(void)
{
    return !is_unloading() && (getpid() != first_pid || signals_have_open_handler());
}

EXPORTED void lttng_ust_probe_unregister(struct registration *registration)
{
    int errno_before = errno;

    if (!registration || (void *)registration == &no_registration || should_stay())
        return;
    if (registration->provider)
        remove_probes(registration);
    if (registration->lttng.remove_provider)
        registration->lttng.remove_provider(registration->handle);
    if (guard_enter()) {
        free_registration(registration);
        guard_leave();
    }
    errno = errno_before;
}

static int is_old_lttng(struct dl_phdr_info *file, size_t size, void *unused)
{
    (void)size, (void)unused;
    return strstr(file->dlpi_name, "/liblttng-ust.so.0") != NULL;
}

/* Check at exit too, in case dlopen has loaded the old library. */
__attribute__((constructor, destructor)) static void report_old_lttng(void)
{
    if (dl_iterate_phdr(is_old_lttng, NULL))
        preload_note("the tracepoints of %s were not recorded: it uses LTTng-UST 2.12 or older; build it with 2.13",
            program_invocation_short_name);
}
