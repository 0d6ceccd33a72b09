// Wraps exec and posix_spawn, so that a child loads this library too, even if its parent has replaced its environment.
#include "preload.h"

#include <spawn.h>

DECLARE_NEXT(execvpe);
DECLARE_NEXT(posix_spawn);
DECLARE_NEXT(posix_spawnp);

__attribute__((constructor)) static void find_functions(void) {
    (void)NEXT(execvpe);
    (void)NEXT(posix_spawn);
    (void)NEXT(posix_spawnp);
}

// Longer lists are passed on as they are, since their copies would have to fit on the stack.
enum { MAX_ITEMS = 2048 };
// The kernel reads no more than this of a #! line.
enum { MAX_SHEBANG = 256 };

struct launch {
    enum { EXEC, SPAWN } way;
    bool searches_path;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static size_t count(char *const *list) {
    size_t length = 0;
    while (list && list[length]) length++;
    return length;
}

static int start(const struct launch *launch, const char *path, char *const *argv, char *const *env) {
    if (launch->way == EXEC) {
        return launch->searches_path ? NEXT(execvpe)(path, argv, env) : (int)syscall(SYS_execve, path, argv, env);
    }
    __typeof__(posix_spawn) *spawn = launch->searches_path ? NEXT(posix_spawnp) : NEXT(posix_spawn);
    return spawn(launch->pid, path, launch->actions, launch->attributes, argv, env);
}

// Returns the recorded #! line, without those two characters, if `path` is a script that has changed since.
static char *recorded_shebang(const char *path, char line[MAX_SHEBANG]) {
    KEEP_ERRNO;
    const struct entry *entry = code_find(AT_FDCWD, path);
    if (!entry || !(entry->mode & S_IXUSR) || !code_differs(entry)) return NULL;
    int fd = sys_open(AT_FDCWD, text(entry->object), O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0) return NULL;
    long length = syscall(SYS_read, fd, line, MAX_SHEBANG - 1);
    sys_close(fd);
    if (length < 3 || strncmp(line, "#!", 2) != 0) return NULL;
    line[length] = '\0';
    size_t end = strcspn(line, "\n");
    while (line[end - 1] == ' ' || line[end - 1] == '\t') end--;
    line[end] = '\0';
    return line + 2 + strspn(line + 2, " \t");
}

// The kernel would read the #! line of the real script, which may be gone, and to start the copy would give it a wrong
// $0. So the recorded interpreter is started with the script's own path.
static int start_recorded(const struct launch *launch, const char *path, char *const *argv, char *const *env) {
    char line[MAX_SHEBANG];
    size_t length = count(argv);
    bool is_named = length > 0 && length < MAX_ITEMS && (!launch->searches_path || strchr(path, '/'));
    char *interpreter = is_named ? recorded_shebang(path, line) : NULL;
    if (!interpreter) return start(launch, path, argv, env);

    char *words[length + 3], **next = words;
    char *option = interpreter + strcspn(interpreter, " \t");
    *next++ = interpreter;
    if (*option) {
        *option++ = '\0';
        *next++ = option + strspn(option, " \t");
    }
    *next++ = (char *)path;
    memcpy(next, argv + 1, length * sizeof *argv);
    return start(launch, interpreter, words, env);
}

static const char *value_in(char *const *env, const char *prefix) {
    for (; env && *env; env++) {
        if (strncmp(*env, prefix, strlen(prefix)) == 0) return *env + strlen(prefix);
    }
    return NULL;
}

static bool can_see_library(void) {
    KEEP_ERRNO;
    return exists(text(table->library));
}

static int start_preloaded(const struct launch *launch, const char *path, char *const *argv, char *const *env) {
    if (!table) return start(launch, path, argv, env);
    tools_before_exec(path, argv);
    const char *given = value_in(env, "LD_PRELOAD=");
    bool has_library = given && strstr(given, text(table->library));
    const char *given_folder = value_in(env, "TRAINYARD_PRELOAD=");
    bool has_folder = given_folder != NULL;
    // An empty TRAINYARD_PRELOAD opts out.
    bool is_declined = has_folder && !*given_folder;
    size_t length = count(env);
    if ((has_library && has_folder) || is_declined || length > MAX_ITEMS || !can_see_library()) {
        return start_recorded(launch, path, argv, env);
    }

    char preload[sizeof "LD_PRELOAD=:" + (given ? strlen(given) : 0) + strlen(text(table->library))];
    char folder[sizeof "TRAINYARD_PRELOAD=" + strlen(text(table->folder))];
    snprintf(preload, sizeof preload, "LD_PRELOAD=%s%s%s", given ? given : "", given ? ":" : "", text(table->library));
    snprintf(folder, sizeof folder, "TRAINYARD_PRELOAD=%s", text(table->folder));
    char *variables[length + 3], **next = variables;
    for (size_t at = 0; at < length; at++) {
        if (has_library || strncmp(env[at], "LD_PRELOAD=", strlen("LD_PRELOAD=")) != 0) *next++ = env[at];
    }
    if (!has_library) *next++ = preload;
    if (!has_folder) *next++ = folder;
    *next = NULL;
    return start_recorded(launch, path, argv, variables);
}

EXPORT int execve(const char *path, char *const argv[], char *const env[]) {
    return start_preloaded(&(struct launch){.way = EXEC}, path, argv, env);
}

EXPORT int execv(const char *path, char *const argv[]) { return execve(path, argv, environ); }

EXPORT int execvpe(const char *name, char *const argv[], char *const env[]) {
    return start_preloaded(&(struct launch){.way = EXEC, .searches_path = true}, name, argv, env);
}

EXPORT int execvp(const char *name, char *const argv[]) { return execvpe(name, argv, environ); }

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
    return start_preloaded(&(struct launch){SPAWN, false, pid, actions, attributes}, path, argv, env);
}

EXPORT int posix_spawnp(pid_t *pid, const char *name, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const env[]) {
    return start_preloaded(&(struct launch){SPAWN, true, pid, actions, attributes}, name, argv, env);
}
