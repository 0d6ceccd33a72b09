// The declarations that the library's files share. ../src/lib.rs says what the library is for.
//
// The library runs inside other people's programs, even between vfork and exec. So it takes no lock, allocates nothing,
// keeps no descriptor open, and passes a call on unchanged whenever something of its own fails.
#pragma once
#define _GNU_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
// On 64-bit Linux, a function such as open64 is another name for open.
#define ALIAS(name, target) __asm__(".globl " #name "\n.set " #name ", " #target)

// The function that this library wraps, usually libc's. Constructors look these up early, as dlsym is unsafe after a fork.
#define NEXT(name) ((__typeof__(name) *)find_next(&next_##name, #name))
#define DECLARE_NEXT(name) static void *next_##name
static inline void *find_next(void **known, const char *name) {
    if (!*known) *known = dlsym(RTLD_NEXT, name);
    return *known;
}

// For a function that an allocator may call before the constructors have run, when dlsym would call the allocator.
#define NEXT_OR(name, fallback, ...) (next_##name ? NEXT(name)(__VA_ARGS__) : (fallback))

// For a function with large buffers, so that a thread with a small stack pays for them only when it needs them.
#define NOINLINE __attribute__((noinline))

// Restores errno at the end of the block.
#define KEEP_ERRNO __attribute__((cleanup(restore_errno))) int kept_errno = errno
static inline void restore_errno(const int *kept) { errno = *kept; }

// The table, which ../src/table.rs writes. Strings are offsets for `text`, and code.c explains the states.
enum kind { PLAIN, SHELL_SCRIPT, COMPILED, FOLDER, ADDED };
enum state { RECORDED, LIVE, PRIVATE };

struct entry {
    uint32_t path, object, size, mode, mtime, kind;
};

struct table {
    uint32_t count, library, folder, copies, states, journal, python, output_dir;
    uint8_t names[8192];
    struct entry entries[];
};

// Empty files in the library's folder, by which a process tells the others and the supervisor what has happened.
#define OLD_SOURCE_MARKER "old-source"
#define STATIC_PROGRAM_MARKER "static-program"

// setup.c. The table is null until the library is set up, and outside a job.
extern const struct table *table;
static inline const char *text(uint32_t offset) { return (const char *)table + offset; }
uint32_t hash(const char *bytes, size_t length);
bool is_under(const char *path, const char *folder);
void set_marker(const char *name);
bool has_marker(const char *name);
bool path_of(int fd, char path[PATH_MAX]);
bool resolve(int dir, const char *path, char whole[PATH_MAX]);

// cards.c
void cards_set_up(void);

// code.c
enum access { LOOK, READ };
const struct entry *code_find(int dir, const char *path);
const struct entry *code_first_from(const char *path);
enum state code_state(const struct entry *entry);
bool code_differs(const struct entry *entry);
const char *code_to_read(int dir, const char *path, enum access access, char buffer[PATH_MAX]);
const char *code_to_write(const struct entry *entry, const char *path, char buffer[PATH_MAX]);
bool code_is_hidden(const struct entry *entry);
void code_release(const struct entry *entry);
void code_release_under(const char *folder);
bool code_restore_folder(int dir, const char *path);
bool code_restore_parent(int dir, const char *path);
bool code_move_hidden_away(int dir, const char *path);
bool copy_file(int from_dir, const char *from, int to_dir, const char *to);

// tools.c
bool tools_is_shell(void);
void tools_before_exec(const char *path, char *const *argv);
void tools_after_write(const char *path);

// journal.c
struct closing {
    ino_t inode;
    bool is_final;
    char path[PATH_MAX];
};
void journal_set_up(void);
void journal_opened(int fd, bool replaces);
bool journal_before_close(int fd, struct closing *closing);
void journal_after_close(int fd, const struct closing *closing);
void journal_placed(int dir, const char *path);
void journal_altered(int dir, const char *path);

// Direct system calls, which cannot come back into this library's wrappers.
static inline int sys_open(int dir, const char *path, int flags, mode_t mode) {
    return (int)syscall(SYS_openat, dir, path, flags, mode);
}
static inline int sys_close(int fd) { return (int)syscall(SYS_close, fd); }
static inline int sys_stat(int dir, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, dir, path, status, flags);
}
static inline int sys_unlink(int dir, const char *path, int flags) {
    return (int)syscall(SYS_unlinkat, dir, path, flags);
}
static inline int sys_rename(int from_dir, const char *from, int to_dir, const char *to, unsigned flags) {
#ifdef SYS_renameat
    if (!flags) return (int)syscall(SYS_renameat, from_dir, from, to_dir, to);
#endif
    return (int)syscall(SYS_renameat2, from_dir, from, to_dir, to, flags);
}
static inline bool exists(const char *path) { return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0; }
