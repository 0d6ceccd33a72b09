// Wraps libc's file functions. Opens and closes are passed on to the next library, and most other calls go straight to
// the kernel.
#include "preload.h"

#include <stdarg.h>
#include <sys/xattr.h>

DECLARE_NEXT(open);
DECLARE_NEXT(openat);
DECLARE_NEXT(close);
DECLARE_NEXT(fopen);
DECLARE_NEXT(freopen);
DECLARE_NEXT(fclose);
DECLARE_NEXT(faccessat);
DECLARE_NEXT(statx);

__attribute__((constructor)) static void find_functions(void) {
    (void)NEXT(open);
    (void)NEXT(openat);
    (void)NEXT(close);
    (void)NEXT(fopen);
    (void)NEXT(freopen);
    (void)NEXT(fclose);
    (void)NEXT(faccessat);
    (void)NEXT(statx);
    // An older libc has no statx. This clears the error, so that the program does not take it for its own.
    dlerror();
}

// Opening

struct opening {
    const char *path;
    const struct entry *written;
    char buffer[PATH_MAX];
};

static bool writes(int flags) { return (flags & O_ACCMODE) != O_RDONLY && !(flags & O_PATH); }

// A frozen job has symlinks to its user's large files, marked by "/././" in their targets. Before a write, such a link
// is replaced by a copy, so that the original stays as it is.
static void copy_on_write(int dir, const char *path, int flags, char target[PATH_MAX]) {
    KEEP_ERRNO;
    long length = table && path ? syscall(SYS_readlinkat, dir, path, target, PATH_MAX - 1) : -1;
    if (length <= 0) return;
    target[length] = '\0';
    if (*target != '/' || !strstr(target, "/././") || sys_unlink(dir, path, 0) != 0) return;
    bool is_replaced = flags & O_TRUNC && flags & O_CREAT;
    // A partial copy is removed, since it would pass for the file.
    if (!is_replaced && !copy_file(AT_FDCWD, target, dir, path)) sys_unlink(dir, path, 0);
}

static void before_open(int dir, const char *path, int flags, struct opening *opening) {
    if (writes(flags)) copy_on_write(dir, path, flags, opening->buffer);
    // Appending to a file depends on its content, so it counts as a read.
    opening->path = flags & O_TRUNC ? path : code_to_read(dir, path, flags & O_PATH ? LOOK : READ, opening->buffer);
    opening->written = writes(flags) ? code_find(dir, path) : NULL;
    if (writes(flags)) opening->path = code_to_write(opening->written, path, opening->buffer);
}

static void after_open(int fd, int flags, const struct opening *opening) {
    if (!writes(flags) || (flags & O_TMPFILE) == O_TMPFILE) return;
    code_release(opening->written);
    journal_opened(fd, flags & O_TRUNC);
}

static int open_next(int dir, const char *path, int flags, mode_t mode) {
    if (dir == AT_FDCWD) return NEXT_OR(open, sys_open(dir, path, flags, mode), path, flags, mode);
    return NEXT_OR(openat, sys_open(dir, path, flags, mode), dir, path, flags, mode);
}

static int open_file(int dir, const char *path, int flags, mode_t mode) {
    struct opening opening;
    before_open(dir, path, flags, &opening);
    int fd = open_next(dir, opening.path, flags, mode);
    if (fd < 0 && flags & O_CREAT && code_restore_parent(dir, path)) fd = open_next(dir, opening.path, flags, mode);
    if (fd >= 0) after_open(fd, flags, &opening);
    return fd;
}

static mode_t mode_among(va_list rest, int flags) {
    return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

EXPORT int openat(int dir, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return open_file(dir, path, flags, mode);
}
ALIAS(openat64, openat);
ALIAS(__openat_2, openat);
ALIAS(__openat64_2, openat);

EXPORT int open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = mode_among(rest, flags);
    va_end(rest);
    return open_file(AT_FDCWD, path, flags, mode);
}
ALIAS(open64, open);
ALIAS(__open_2, open);
ALIAS(__open64_2, open);

EXPORT int creat(const char *path, mode_t mode) { return open_file(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode); }
ALIAS(creat64, creat);

static int flags_of(const char *mode) {
    int access = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    return access | (*mode == 'w' ? O_TRUNC | O_CREAT : 0);
}

// C++ streams open their files with fopen, and so does torch.save.
EXPORT FILE *fopen(const char *path, const char *mode) {
    struct opening opening;
    before_open(AT_FDCWD, path, flags_of(mode), &opening);
    FILE *stream = NEXT(fopen)(opening.path, mode);
    if (!stream && *mode != 'r' && code_restore_parent(AT_FDCWD, path)) stream = NEXT(fopen)(opening.path, mode);
    if (stream) after_open(fileno(stream), flags_of(mode), &opening);
    return stream;
}
ALIAS(fopen64, fopen);

EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream) {
    struct opening opening;
    before_open(AT_FDCWD, path, flags_of(mode), &opening);
    stream = NEXT(freopen)(opening.path, mode, stream);
    if (stream) after_open(fileno(stream), flags_of(mode), &opening);
    return stream;
}
ALIAS(freopen64, freopen);

// Closing

EXPORT int close(int fd) {
    struct closing closing;
    bool is_noted = journal_before_close(fd, &closing);
    int result = NEXT_OR(close, sys_close(fd), fd);
    if (is_noted) journal_after_close(fd, &closing);
    return result;
}

EXPORT int fclose(FILE *stream) {
    struct closing closing;
    int before = errno;
    int fd = fileno(stream);
    // fileno fails for a stream in memory, which the caller must not notice.
    errno = before;
    bool is_noted = journal_before_close(fd, &closing);
    int result = NEXT(fclose)(stream);
    if (is_noted) journal_after_close(fd, &closing);
    return result;
}

// A shell begins and ends a redirection with dup2.
EXPORT int dup2(int from, int to) {
    if (from == to) return syscall(SYS_fcntl, from, F_GETFD) < 0 ? -1 : to;
    struct closing closing;
    bool is_noted = journal_before_close(to, &closing);
    int result = (int)syscall(SYS_dup3, from, to, 0);
    if (is_noted) journal_after_close(to, &closing);
    journal_opened(to, false);
    return result;
}

// Reading metadata

EXPORT int fstatat(int dir, const char *path, struct stat *status, int flags) {
    char buffer[PATH_MAX];
    return sys_stat(dir, code_to_read(dir, path, LOOK, buffer), status, flags);
}
ALIAS(fstatat64, fstatat);

EXPORT int stat(const char *path, struct stat *status) { return fstatat(AT_FDCWD, path, status, 0); }
ALIAS(stat64, stat);

EXPORT int lstat(const char *path, struct stat *status) { return fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW); }
ALIAS(lstat64, lstat);

// Programs that were built for glibc before 2.33, such as conda's, call these instead.
EXPORT int __fxstatat(int version, int dir, const char *path, struct stat *status, int flags) {
    (void)version;
    return fstatat(dir, path, status, flags);
}
ALIAS(__fxstatat64, __fxstatat);

EXPORT int __xstat(int version, const char *path, struct stat *status) {
    return __fxstatat(version, AT_FDCWD, path, status, 0);
}
ALIAS(__xstat64, __xstat);

EXPORT int __lxstat(int version, const char *path, struct stat *status) {
    return __fxstatat(version, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
ALIAS(__lxstat64, __lxstat);

EXPORT int statx(int dir, const char *path, int flags, unsigned mask, struct statx *status) {
    char buffer[PATH_MAX];
    path = code_to_read(dir, path, LOOK, buffer);
    if (!next_statx) return (int)syscall(SYS_statx, dir, path, flags, mask, status);
    return NEXT(statx)(dir, path, flags, mask, status);
}

EXPORT int faccessat(int dir, const char *path, int mode, int flags) {
    char buffer[PATH_MAX];
    path = code_to_read(dir, path, LOOK, buffer);
    return flags ? NEXT(faccessat)(dir, path, mode, flags) : (int)syscall(SYS_faccessat, dir, path, mode);
}

EXPORT int access(const char *path, int mode) { return faccessat(AT_FDCWD, path, mode, 0); }

EXPORT int eaccess(const char *path, int mode) { return faccessat(AT_FDCWD, path, mode, AT_EACCESS); }
ALIAS(euidaccess, eaccess);

// shutil.copy2 and ls -l call these.
#define LOOK_AT(path) code_to_read(AT_FDCWD, path, LOOK, (char[PATH_MAX]){0})

EXPORT ssize_t listxattr(const char *path, char *names, size_t size) {
    return syscall(SYS_listxattr, LOOK_AT(path), names, size);
}

EXPORT ssize_t llistxattr(const char *path, char *names, size_t size) {
    return syscall(SYS_llistxattr, LOOK_AT(path), names, size);
}

EXPORT ssize_t getxattr(const char *path, const char *name, void *value, size_t size) {
    return syscall(SYS_getxattr, LOOK_AT(path), name, value, size);
}

EXPORT ssize_t lgetxattr(const char *path, const char *name, void *value, size_t size) {
    return syscall(SYS_lgetxattr, LOOK_AT(path), name, value, size);
}

// Folders

EXPORT int chdir(const char *path) {
    code_restore_folder(AT_FDCWD, path);
    return (int)syscall(SYS_chdir, path);
}

EXPORT int mkdirat(int dir, const char *path, mode_t mode) {
    int result = (int)syscall(SYS_mkdirat, dir, path, mode);
    return result != 0 && code_restore_parent(dir, path) ? (int)syscall(SYS_mkdirat, dir, path, mode) : result;
}

EXPORT int mkdir(const char *path, mode_t mode) { return mkdirat(AT_FDCWD, path, mode); }

// Moving and removing

EXPORT int renameat2(int from_dir, const char *from, int to_dir, const char *to, unsigned flags) {
    char from_buffer[PATH_MAX], to_buffer[PATH_MAX];
    const struct entry *moved = code_find(from_dir, from), *replaced = code_find(to_dir, to);
    // Moving a file carries its content along, so it counts as a read.
    code_to_read(from_dir, from, READ, from_buffer);
    const char *source = code_to_write(moved, from, from_buffer), *target = code_to_write(replaced, to, to_buffer);
    int result = sys_rename(from_dir, source, to_dir, target, flags);
    if (result != 0 && code_restore_parent(to_dir, to)) result = sys_rename(from_dir, source, to_dir, target, flags);
    // The private copies may be on another filesystem, which the program could not foresee.
    if (result != 0 && errno == EXDEV && (source != from || target != to)) {
        result = copy_file(from_dir, source, to_dir, target) ? sys_unlink(from_dir, source, 0) : -1;
    }
    if (result != 0) return -1;
    code_release(moved);
    code_release(replaced);
    if (target == to) journal_placed(to_dir, to);
    return 0;
}

EXPORT int renameat(int from_dir, const char *from, int to_dir, const char *to) {
    return renameat2(from_dir, from, to_dir, to, 0);
}

EXPORT int rename(const char *from, const char *to) { return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0); }

EXPORT int linkat(int from_dir, const char *from, int to_dir, const char *to, int flags) {
    if (syscall(SYS_linkat, from_dir, from, to_dir, to, flags) != 0) return -1;
    code_release(code_find(to_dir, to));
    journal_placed(to_dir, to);
    return 0;
}

EXPORT int link(const char *from, const char *to) { return linkat(AT_FDCWD, from, AT_FDCWD, to, 0); }

EXPORT int unlinkat(int dir, const char *path, int flags) {
    char buffer[PATH_MAX];
    const struct entry *entry = code_find(dir, path);
    // For the job, code that was added after its submit does not exist.
    if (code_is_hidden(entry)) {
        errno = ENOENT;
        return -1;
    }
    int result = sys_unlink(dir, code_to_write(entry, path, buffer), flags);
    if (result != 0 && errno == ENOTEMPTY && code_move_hidden_away(dir, path)) result = sys_unlink(dir, path, flags);
    // If the real file is gone, removing it still succeeds, since the job has seen the recorded one.
    if (result != 0 && !(entry && errno == ENOENT)) return result;
    code_release(entry);
    return 0;
}

EXPORT int unlink(const char *path) { return unlinkat(AT_FDCWD, path, 0); }

EXPORT int rmdir(const char *path) { return unlinkat(AT_FDCWD, path, AT_REMOVEDIR); }

// Changing length and times

EXPORT int truncate(const char *path, off_t length) {
    char buffer[PATH_MAX];
    const struct entry *entry = code_find(AT_FDCWD, path);
    if (syscall(SYS_truncate, code_to_write(entry, path, buffer), length) != 0) return -1;
    code_release(entry);
    journal_altered(AT_FDCWD, path);
    return 0;
}
ALIAS(truncate64, truncate);

EXPORT int utimensat(int dir, const char *path, const struct timespec times[2], int flags) {
    if (syscall(SYS_utimensat, dir, path, times, flags) != 0) return -1;
    journal_altered(dir, path);
    return 0;
}
