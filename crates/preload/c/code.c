// Shows the job its code as it was recorded at the submit.
//
// Each entry of the table is in one of three states:
// - RECORDED: if the real file is still the same, it is used where it is. If it differs, the job reads a private copy,
//   which is made when it is first needed.
// - LIVE: the job has written the real file, so that is its own output, and is used as it is from then on.
// - PRIVATE: the job has read the private copy. Its writes go there too, since they would undo the user's edit.
#include "preload.h"

#include <time.h>

enum { CHUNK = 2048 };

// The first entry whose path does not sort before `path`.
const struct entry *code_first_from(const char *path) {
    uint32_t low = 0, high = table->count;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (strcmp(text(table->entries[middle].path), path) < 0) low = middle + 1;
        else high = middle;
    }
    return &table->entries[low];
}

// Rules out nearly all paths by their last component, without a system call.
static bool may_be_recorded(const char *path) {
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/') end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/') start--;
    uint32_t bit = hash(path + start, end - start) % (8 * sizeof table->names);
    return end > start && table->names[bit / 8] >> (bit % 8) & 1;
}

NOINLINE static const struct entry *look_up(int dir, const char *path) {
    KEEP_ERRNO;
    char whole[PATH_MAX];
    if (!resolve(dir, path, whole)) return NULL;
    const struct entry *entry = code_first_from(whole);
    if (entry == table->entries + table->count || strcmp(text(entry->path), whole) != 0) return NULL;
    if (entry->kind != FOLDER && path[strlen(path) - 1] == '/') return NULL;
    return code_state(entry) == LIVE ? NULL : entry;
}

const struct entry *code_find(int dir, const char *path) {
    return table && path && may_be_recorded(path) ? look_up(dir, path) : NULL;
}

// The states are kept in a file, since all of the job's processes share them.
enum state code_state(const struct entry *entry) {
    uint8_t state = RECORDED;
    int fd = sys_open(AT_FDCWD, text(table->states), O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return RECORDED;
    syscall(SYS_pread64, fd, &state, 1, entry - table->entries);
    sys_close(fd);
    return state;
}

static void set_state(const struct entry *entry, uint8_t state) {
    int fd = sys_open(AT_FDCWD, text(table->states), O_WRONLY | O_CLOEXEC, 0);
    if (fd < 0) return;
    syscall(SYS_pwrite64, fd, &state, 1, entry - table->entries);
    sys_close(fd);
}

NOINLINE static bool have_same_bytes(int first, int second) {
    char ours[CHUNK], theirs[CHUNK];
    for (;;) {
        long length = syscall(SYS_read, first, ours, CHUNK);
        if (length <= 0) return length == 0;
        if (syscall(SYS_read, second, theirs, length) != length || memcmp(ours, theirs, (size_t)length)) return false;
    }
}

// Whether the real file or folder is no longer what was recorded.
bool code_differs(const struct entry *entry) {
    struct stat real;
    if (entry->kind == ADDED || sys_stat(AT_FDCWD, text(entry->path), &real, 0) != 0) return true;
    if (entry->kind == FOLDER) return !S_ISDIR(real.st_mode);
    if (!S_ISREG(real.st_mode) || real.st_size != entry->size) return true;
    int file = sys_open(AT_FDCWD, text(entry->path), O_RDONLY | O_CLOEXEC, 0);
    int object = sys_open(AT_FDCWD, text(entry->object), O_RDONLY | O_CLOEXEC, 0);
    bool differs = file >= 0 && object >= 0 && !have_same_bytes(file, object);
    if (file >= 0) sys_close(file);
    if (object >= 0) sys_close(object);
    return differs;
}

bool copy_file(int from_dir, const char *from, int to_dir, const char *to) {
    struct stat status;
    int source = sys_stat(from_dir, from, &status, 0) ? -1 : sys_open(from_dir, from, O_RDONLY | O_CLOEXEC, 0);
    if (source < 0) return false;
    int target = sys_open(to_dir, to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, status.st_mode & 0777);
    char bytes[CHUNK];
    long length = -1;
    while (target >= 0 && (length = syscall(SYS_read, source, bytes, CHUNK)) > 0) {
        if (syscall(SYS_write, target, bytes, length) != length) break;
    }
    sys_close(source);
    return target >= 0 && sys_close(target) == 0 && length == 0;
}

static char *name_copy(const struct entry *entry, char copy[PATH_MAX]) {
    snprintf(copy, PATH_MAX, "%s%s", text(table->copies), text(entry->path));
    return copy;
}

static void make_folders_above(char *copy) {
    for (char *slash = copy + strlen(text(table->copies)); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        syscall(SYS_mkdirat, AT_FDCWD, copy, 0700);
        *slash = '/';
    }
}

// Writes a temporary file and renames it, since another of the job's processes may make the same copy at the same time.
NOINLINE static bool make_copy(const struct entry *entry, char *copy) {
    if (exists(copy)) return true;
    make_folders_above(copy);
    if (entry->kind == FOLDER) return syscall(SYS_mkdirat, AT_FDCWD, copy, 0700) == 0;
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/draft-%ld", text(table->folder), syscall(SYS_gettid));
    struct timespec times[2] = {{.tv_sec = entry->mtime}, {.tv_sec = entry->mtime}};
    bool is_copied = copy_file(AT_FDCWD, text(entry->object), AT_FDCWD, draft);
    if (is_copied) syscall(SYS_fchmodat, AT_FDCWD, draft, entry->mode);
    if (is_copied && entry->mtime) syscall(SYS_utimensat, AT_FDCWD, draft, times, 0);
    return is_copied && sys_rename(AT_FDCWD, draft, AT_FDCWD, copy, 0) == 0;
}

// Returns the path from which to read `path`: that itself, or its private copy in `buffer`.
const char *code_to_read(int dir, const char *path, enum access access, char buffer[PATH_MAX]) {
    const struct entry *entry = code_find(dir, path);
    if (!entry) return path;
    KEEP_ERRNO;
    char *copy = name_copy(entry, buffer);
    if (code_state(entry) == PRIVATE) return copy;
    if (entry->kind == ADDED) {
        // The job is told that there is no such file, so it may go on to create one. That must not hit the user's.
        make_folders_above(copy);
        set_state(entry, PRIVATE);
        return copy;
    }
    if (!code_differs(entry)) {
        // A shell reads its script as it goes, so it must have the copy from the start, in case of a later edit.
        if (entry->kind == SHELL_SCRIPT && access == READ && tools_is_shell() && make_copy(entry, copy)) return copy;
        return entry->kind == FOLDER ? path : text(entry->path);
    }
    // If there is no room for the copy, the file is not found. That is better than running the edited version.
    if (make_copy(entry, copy) && access == READ && entry->kind != FOLDER) set_state(entry, PRIVATE);
    if (entry->kind == COMPILED && access == READ) set_marker(OLD_SOURCE_MARKER);
    return copy;
}

// Returns the path to which a write to `path` goes. `entry` is what code_find has returned for `path`.
const char *code_to_write(const struct entry *entry, const char *path, char buffer[PATH_MAX]) {
    KEEP_ERRNO;
    return entry && code_state(entry) == PRIVATE ? name_copy(entry, buffer) : path;
}

// Whether the entry is a file that was added after the submit, and the job has not created its own in its place.
NOINLINE bool code_is_hidden(const struct entry *entry) {
    KEEP_ERRNO;
    char copy[PATH_MAX];
    return entry && entry->kind == ADDED && !exists(name_copy(entry, copy));
}

// Loops over the entries at any depth under the canonical path `folder`.
#define FOR_EACH_UNDER(entry, folder)                                                                     \
    for (const struct entry *entry = code_first_from(folder);                                             \
         entry < table->entries + table->count && !strncmp(text(entry->path), folder, strlen(folder)); entry++) \
        if (is_under(text(entry->path), folder))

void code_release_under(const char *folder) {
    FOR_EACH_UNDER(entry, folder) set_state(entry, LIVE);
}

// Makes an entry LIVE, and everything under it, after the job has written, moved or removed it.
void code_release(const struct entry *entry) {
    KEEP_ERRNO;
    if (!entry || code_state(entry) == PRIVATE) return;
    set_state(entry, LIVE);
    code_release_under(text(entry->path));
}

// Recreates a recorded folder that its user has removed, since the job sees it and is about to work in it.
NOINLINE bool code_restore_folder(int dir, const char *path) {
    KEEP_ERRNO;
    const struct entry *entry = code_find(dir, path);
    if (!entry || entry->kind != FOLDER || !code_differs(entry)) return false;
    char folder[PATH_MAX];
    strcpy(folder, text(entry->path));
    for (char *slash = folder; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        syscall(SYS_mkdirat, AT_FDCWD, folder, 0777);
        *slash = '/';
    }
    return syscall(SYS_mkdirat, AT_FDCWD, folder, 0777) == 0;
}

// Call this after a failure to create `path`. Returns whether its parent was restored, so that a retry may work.
NOINLINE bool code_restore_parent(int dir, const char *path) {
    const char *slash = table && errno == ENOENT ? strrchr(path, '/') : NULL;
    if (!slash) return false;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
    return code_restore_folder(dir, parent);
}

// Call this when the job cannot remove a folder because of files that are hidden from it. Those are moved among the
// private copies, which the supervisor keeps. Returns whether there were any.
NOINLINE bool code_move_hidden_away(int dir, const char *path) {
    KEEP_ERRNO;
    const struct entry *folder = code_find(dir, path);
    if (!folder) return false;
    bool has_moved = false;
    char copy[PATH_MAX];
    FOR_EACH_UNDER(entry, text(folder->path)) {
        if (!code_is_hidden(entry)) continue;
        make_folders_above(name_copy(entry, copy));
        if (copy_file(AT_FDCWD, text(entry->path), AT_FDCWD, copy) && sys_unlink(AT_FDCWD, text(entry->path), 0) == 0) {
            set_state(entry, LIVE);
            has_moved = true;
        }
    }
    return has_moved;
}
