// Sets the library up in a new process, and turns paths into the canonical form of the table and the journal.
#include "preload.h"

#include <stdlib.h>
#include <sys/mman.h>

const struct table *table;

static const struct table *map_table(const char *folder) {
    char path[PATH_MAX];
    struct stat status;
    snprintf(path, sizeof path, "%s/table", folder);
    int fd = sys_open(AT_FDCWD, path, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return NULL;
    bool is_whole = sys_stat(fd, "", &status, AT_EMPTY_PATH) == 0 && (size_t)status.st_size > sizeof *table;
    void *mapped = is_whole ? mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    sys_close(fd);
    return mapped == MAP_FAILED ? NULL : mapped;
}

// Makes Python run ../python/sitecustomize.py, which takes itself off PYTHONPATH again.
static void extend_python_path(void) {
    const char *name = program_invocation_short_name;
    const char *given = getenv("PYTHONPATH");
    if (strncmp(name, "python", 6) != 0 || name[6] == '2' || (given && strstr(given, text(table->python)))) return;
    char list[strlen(text(table->python)) + (given ? strlen(given) : 0) + 2];
    snprintf(list, sizeof list, given && *given ? "%s:%s" : "%s", text(table->python), given);
    setenv("PYTHONPATH", list, 1);
}

__attribute__((constructor)) static void set_up(void) {
    KEEP_ERRNO;
    const char *folder = getenv("TRAINYARD_PRELOAD");
    if (!folder || !(table = map_table(folder))) return;
    // The supervisor learns from this folder that the library was loaded.
    syscall(SYS_mkdirat, AT_FDCWD, text(table->copies), 0700);
    journal_set_up();
    cards_set_up();
    extend_python_path();
}

// Without this, a program that is built with AddressSanitizer refuses to start behind a preloaded library.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

// FNV-1a.
uint32_t hash(const char *bytes, size_t length) {
    uint32_t value = 2166136261u;
    for (size_t at = 0; at < length; at++) value = (value ^ (uint8_t)bytes[at]) * 16777619u;
    return value;
}

bool is_under(const char *path, const char *folder) {
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && path[length] == '/';
}

static const char *name_marker(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", text(table->folder), name);
    return path;
}

NOINLINE void set_marker(const char *name) {
    char path[PATH_MAX];
    int fd = sys_open(AT_FDCWD, name_marker(name, path), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd >= 0) sys_close(fd);
}

NOINLINE bool has_marker(const char *name) {
    char path[PATH_MAX];
    return exists(name_marker(name, path));
}

// The canonical path of an open file. A private copy goes by the path of its original.
bool path_of(int fd, char path[PATH_MAX]) {
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX);
    if (length <= 0 || length == PATH_MAX || path[0] != '/') return false;
    path[length] = '\0';
    if (is_under(path, text(table->copies))) {
        size_t prefix = strlen(text(table->copies));
        memmove(path, path + prefix, (size_t)length - prefix + 1);
    }
    return true;
}

// Appends the components of `rest`, and resolves `.` and `..` without reading the disk.
static bool append(char whole[PATH_MAX], const char *rest) {
    size_t end = strcmp(whole, "/") == 0 ? 0 : strlen(whole);
    for (size_t length; *rest; rest += length + (rest[length] == '/')) {
        length = strcspn(rest, "/");
        if (length == 2 && strncmp(rest, "..", 2) == 0) {
            while (end > 0 && whole[--end] != '/') continue;
        } else if (length > 1 || (length == 1 && *rest != '.')) {
            if (end + length + 2 > PATH_MAX) return false;
            whole[end++] = '/';
            memcpy(whole + end, rest, length);
            end += length;
        }
    }
    whole[end] = '\0';
    return true;
}

// Makes `path` absolute, and resolves the symlinks in its folders. Neither the path nor its folders need exist.
bool resolve(int dir, const char *path, char whole[PATH_MAX]) {
    size_t cut = strlen(path);
    if (cut >= PATH_MAX) return false;
    int fd;
    do {
        while (cut > 1 && path[cut - 1] == '/') cut--;
        while (cut > 0 && path[cut - 1] != '/') cut--;
        memcpy(whole, path, cut);
        whole[cut] = '\0';
        fd = sys_open(dir, cut ? whole : ".", O_PATH | O_DIRECTORY | O_CLOEXEC, 0);
    } while (fd < 0 && errno == ENOENT && cut > 1);
    if (fd < 0) return false;
    bool is_named = path_of(fd, whole);
    sys_close(fd);
    return is_named && append(whole, path + cut);
}
