// Wraps readdir, so that a folder lists the recorded files that are gone, and hides the code that is new. Python's import
// system goes by these listings.
#include "preload.h"

#include <dirent.h>
#include <stdatomic.h>

DECLARE_NEXT(opendir);
DECLARE_NEXT(readdir);
DECLARE_NEXT(rewinddir);
DECLARE_NEXT(closedir);

__attribute__((constructor)) static void find_functions(void) {
    (void)NEXT(opendir);
    (void)NEXT(readdir);
    (void)NEXT(rewinddir);
    (void)NEXT(closedir);
}

// For a stream whose real entries have all been read, this tracks how far it has come among the recorded ones.
static struct cursor {
    DIR *_Atomic stream;
    const struct entry *next;
    struct dirent current;
} cursors[64];

// With a null `stream`, this finds a free cursor.
static struct cursor *find_cursor(DIR *stream) {
    for (size_t at = 0; at < sizeof cursors / sizeof *cursors; at++) {
        if (atomic_load(&cursors[at].stream) == stream) return &cursors[at];
    }
    return NULL;
}

static struct cursor *claim_cursor(DIR *stream) {
    for (struct cursor *cursor; (cursor = find_cursor(NULL));) {
        if (atomic_compare_exchange_strong(&cursor->stream, &(DIR *){NULL}, stream)) return cursor;
    }
    return NULL;
}

static void drop_cursor(DIR *stream) {
    struct cursor *cursor = find_cursor(stream);
    if (cursor) atomic_store(&cursor->stream, NULL);
}

static bool is_missing(DIR *stream, const struct entry *entry, const char *name) {
    struct stat status;
    return entry->kind != ADDED && !strchr(name, '/') && sys_stat(dirfd(stream), name, &status, AT_SYMLINK_NOFOLLOW) &&
           errno == ENOENT && code_state(entry) != LIVE;
}

static struct dirent *next_missing(DIR *stream) {
    KEEP_ERRNO;
    char folder[PATH_MAX + 1];
    if (!path_of(dirfd(stream), folder)) return NULL;
    size_t length = strlen(strcat(folder, "/"));
    struct cursor *cursor = find_cursor(stream);
    const struct entry *entry = cursor ? cursor->next : code_first_from(folder);
    for (; entry < table->entries + table->count && !strncmp(text(entry->path), folder, length); entry++) {
        const char *name = text(entry->path) + length;
        if (!is_missing(stream, entry, name)) continue;
        if (!cursor && !(cursor = claim_cursor(stream))) return NULL;
        cursor->next = entry + 1;
        cursor->current = (struct dirent){.d_ino = 1, .d_reclen = sizeof cursor->current};
        cursor->current.d_type = entry->kind == FOLDER ? DT_DIR : DT_REG;
        snprintf(cursor->current.d_name, sizeof cursor->current.d_name, "%s", name);
        return &cursor->current;
    }
    return NULL;
}

EXPORT DIR *opendir(const char *path) {
    char buffer[PATH_MAX];
    return NEXT(opendir)(code_to_read(AT_FDCWD, path, LOOK, buffer));
}

EXPORT struct dirent *readdir(DIR *stream) {
    if (!table || !table->count) return NEXT(readdir)(stream);
    for (struct dirent *found; (found = NEXT(readdir)(stream));) {
        if (!code_is_hidden(code_find(dirfd(stream), found->d_name))) return found;
    }
    return next_missing(stream);
}
ALIAS(readdir64, readdir);

EXPORT void rewinddir(DIR *stream) {
    drop_cursor(stream);
    NEXT(rewinddir)(stream);
}

EXPORT int closedir(DIR *stream) {
    drop_cursor(stream);
    return NEXT(closedir)(stream);
}
