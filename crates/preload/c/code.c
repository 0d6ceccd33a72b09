// Showing the job its code as it was recorded.
//
// A recorded file that is still the same is used where it is. One that differs is read from a private copy, which is
// made when it is first needed. What the job writes is its own output, and so is live from then on. But once it has
// read the copy its writes go there too, since they would undo the edit that made the difference.
#include "preload.h"

#include <time.h>

enum { CHUNK = 4096 };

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

const struct entry *code_find(int dir, const char *path) {
    if (!table || !path || !may_be_recorded(path)) return NULL;
    KEEP_ERRNO;
    char whole[PATH_MAX];
    if (!resolve(dir, path, whole)) return NULL;
    const struct entry *entry = code_first_from(whole);
    if (entry == table->entries + table->count || strcmp(text(entry->path), whole) != 0) return NULL;
    if (entry->kind != FOLDER && path[strlen(path) - 1] == '/') return NULL;
    return code_state(entry) == LIVE ? NULL : entry;
}

// The states are in a file, since all of the job's processes share them.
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

static bool have_same_bytes(int first, int second) {
    char ours[CHUNK], theirs[CHUNK];
    for (;;) {
        long length = syscall(SYS_read, first, ours, CHUNK);
        if (length <= 0) return length == 0;
        if (syscall(SYS_read, second, theirs, length) != length || memcmp(ours, theirs, (size_t)length)) return false;
    }
}

// Whether the real folder no longer has what was recorded.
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

bool copy_file(int dir, const char *from, const char *to, mode_t mode) {
    int source = sys_open(dir, from, O_RDONLY | O_CLOEXEC, 0);
    if (source < 0) return false;
    int target = sys_open(AT_FDCWD, to, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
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

// By way of a draft, since another of the job's processes may want the same copy at once.
static bool make_copy(const struct entry *entry, char *copy) {
    if (exists(copy)) return true;
    make_folders_above(copy);
    if (entry->kind == FOLDER) return syscall(SYS_mkdirat, AT_FDCWD, copy, 0700) == 0;
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s/draft-%ld", text(table->folder), syscall(SYS_gettid));
    struct timespec times[2] = {{.tv_sec = entry->mtime}, {.tv_sec = entry->mtime}};
    bool is_copied = copy_file(AT_FDCWD, text(entry->object), draft, entry->mode);
    if (is_copied && entry->mtime) syscall(SYS_utimensat, AT_FDCWD, draft, times, 0);
    return is_copied && sys_rename(AT_FDCWD, draft, AT_FDCWD, copy, 0) == 0;
}

// The path at which the job finds what it means by `path`.
const char *code_to_read(int dir, const char *path, enum access access, char buffer[PATH_MAX]) {
    const struct entry *entry = code_find(dir, path);
    if (!entry) return path;
    KEEP_ERRNO;
    char *copy = name_copy(entry, buffer);
    if (entry->kind == ADDED || code_state(entry) == PRIVATE) return copy;
    if (!code_differs(entry)) {
        // A shell reads its script bit by bit, so it has to have the copy from the start.
        if (entry->kind == SHELL_SCRIPT && make_copy(entry, copy)) return copy;
        return entry->kind == FOLDER ? path : text(entry->path);
    }
    // Without room for the copy the file is not found, which is better than to run the edit.
    if (make_copy(entry, copy) && access == READ && entry->kind != FOLDER) set_state(entry, PRIVATE);
    return copy;
}

// Where a write to `path` goes. `entry` is what code_find has given for it.
const char *code_to_write(const struct entry *entry, const char *path, char buffer[PATH_MAX]) {
    KEEP_ERRNO;
    return entry && code_state(entry) == PRIVATE ? name_copy(entry, buffer) : path;
}

// The job has written, moved or removed it, and with a folder all that was in it.
void code_release(const struct entry *entry) {
    KEEP_ERRNO;
    if (!entry || code_state(entry) == PRIVATE) return;
    set_state(entry, LIVE);
    const char *path = text(entry->path);
    const struct entry *end = table->entries + table->count;
    for (const struct entry *next = entry + 1; next < end && !strncmp(text(next->path), path, strlen(path)); next++) {
        if (is_under(text(next->path), path)) set_state(next, LIVE);
    }
}
