// Keeps a job on its cards. If a launcher or a script sets a mask such as CUDA_VISIBLE_DEVICES, the mask is translated
// to those of the job's cards that it could mean. A program that is started without the mask gets it back.
#include "preload.h"

#include <stdlib.h>

DECLARE_NEXT(setenv);
DECLARE_NEXT(putenv);
DECLARE_NEXT(unsetenv);

enum { MAX_CARDS = 64, MAX_TEXT = 8192 };

// The content of the file that ../src/cards.rs writes: the UUIDs of the job's cards, then each variable's name and
// value, and then an empty name. Each of these strings ends in NUL.
static char given[MAX_TEXT];

static const char *after(const char *item) { return item + strlen(item) + 1; }

static const char *given_value(const char *name) {
    for (const char *item = after(given); *item; item = after(after(item))) {
        if (strcmp(item, name) == 0) return after(item);
    }
    return NULL;
}

static const char *next_entry(const char *list) {
    list += strcspn(list, ",");
    return *list ? list + 1 : list;
}

static bool is_uuid(const char *entry) { return strncmp(entry, "GPU-", 4) == 0 || strncmp(entry, "MIG-", 4) == 0; }

// The index in `list` of the first entry of `wanted`, or -1. A UUID may be abbreviated.
static int place_in(const char *list, const char *wanted) {
    size_t length = strcspn(wanted, ", ");
    for (int place = 0; *list; place++, list = next_entry(list)) {
        if (strncmp(list, wanted, length) == 0 && (is_uuid(wanted) || strcspn(list, ",") == length)) return place;
    }
    return -1;
}

static unsigned number_of(const char *entry) {
    unsigned number = 0;
    for (; *entry >= '0' && *entry <= '9'; entry++) number = number * 10 + (unsigned)(*entry - '0');
    return number;
}

// The index of the job's card that `entry` stands for. A low number that is not one of the job's own goes, in order, to
// a card that no low number names. So a script that counts from 0 gets each card once.
static unsigned place_meant(const char *const *cards, unsigned count, const char *entry) {
    int place = place_in(is_uuid(entry) ? given : cards[0], entry);
    if (place >= 0) return (unsigned)place;
    unsigned number = number_of(entry);
    unsigned skipped = number;
    if (number >= count) return number;
    for (unsigned at = 0; at < count; at++) skipped -= !is_uuid(cards[at]) && number_of(cards[at]) < number;
    for (unsigned at = 0; at < count; at++) {
        if ((is_uuid(cards[at]) || number_of(cards[at]) >= count) && skipped-- == 0) return at;
    }
    return number;
}

// Translates the mask `wanted` for a job whose own mask is `own`. As in CUDA, an entry that is no card ends the list.
static const char *confine(const char *own, const char *wanted, char result[MAX_TEXT]) {
    const char *cards[MAX_CARDS];
    bool is_taken[MAX_CARDS] = {false};
    unsigned count = 0;
    for (; *own && count < MAX_CARDS; own = next_entry(own)) cards[count++] = own;

    char *end = result;
    const char *entry = wanted;
    for (unsigned taken = 0;; taken++, entry = next_entry(entry)) {
        entry += strspn(entry, " \t+");
        bool is_card = is_uuid(entry) || (*entry >= '0' && *entry <= '9');
        if (!is_card && taken == 0) return wanted;
        if (!is_card || taken == count) break;
        unsigned place = place_meant(cards, count, entry) % count;
        while (is_taken[place]) place = (place + 1) % count;
        is_taken[place] = true;
        if (end != result) *end++ = ',';
        size_t length = strcspn(cards[place], ",");
        memcpy(end, cards[place], length);
        end += length;
    }
    *end = '\0';
    return result;
}

NOINLINE static int set_confined(const char *name, const char *own, const char *wanted, int overwrite) {
    char result[MAX_TEXT];
    // The only other variable is CUDA_DEVICE_ORDER, which always keeps the job's value.
    bool is_mask = strstr(name, "_VISIBLE_DEVICES");
    return NEXT(setenv)(name, is_mask && wanted ? confine(own, wanted, result) : own, overwrite);
}

EXPORT int setenv(const char *name, const char *value, int overwrite) {
    const char *own = name ? given_value(name) : NULL;
    return own ? set_confined(name, own, value, overwrite) : NEXT(setenv)(name, value, overwrite);
}

// Without a mask, CUDA would see every card.
EXPORT int unsetenv(const char *name) {
    const char *own = name ? given_value(name) : NULL;
    return own ? NEXT(setenv)(name, own, true) : NEXT(unsetenv)(name);
}

EXPORT int putenv(char *assignment) {
    for (const char *name = after(given); *name; name = after(after(name))) {
        size_t length = strlen(name);
        if (strncmp(assignment, name, length) == 0 && assignment[length] == '=') {
            return set_confined(name, after(name), assignment + length + 1, true);
        }
    }
    return NEXT(putenv)(assignment);
}

__attribute__((constructor)) static void find_functions(void) {
    (void)NEXT(setenv);
    (void)NEXT(putenv);
    (void)NEXT(unsetenv);
}

void cards_set_up(void) {
    // A task of srun gets its mask from Slurm, and may be on another node.
    if (getenv("SLURM_STEP_ID")) return;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/cards", text(table->folder));
    int fd = sys_open(AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return;
    // Three NULs stay at the end, to close a name, a value and the list wherever a long file is cut.
    syscall(SYS_read, fd, given, sizeof given - 3);
    sys_close(fd);
    for (const char *name = after(given); *name; name = after(after(name))) {
        const char *value = getenv(name);
        if (!value || strcmp(value, after(name)) != 0) set_confined(name, after(name), value, true);
    }
}
