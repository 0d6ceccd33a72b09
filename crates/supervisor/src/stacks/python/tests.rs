//! Reading real interpreters. `TRAINYARD_TEST_PYTHONS` names others than `python3`, with colons between them.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use trainyard_model::hang::Activity;

use super::*;
use crate::linux::process::Process;
use crate::stacks::{activity, rank};

/// Its main thread ends up in a call of C that keeps the GIL.
const SCRIPT: &str = "\
import ctypes, os, threading
def größe(lock):
    started.set(); lock.acquire()
class 模型:
    def __init__(self):
        next(self.batches())
    def batches(self):
        print(flush=True)
        yield ctypes.PyDLL(None).sleep(600)
os.environ['LOCAL_RANK'] = '3'
lock, started = threading.Lock(), threading.Event()
lock.acquire()
threading.Thread(target=größe, args=[lock]).start()
started.wait()
exec(compile('\\n' * 300 + '模型()', '数据.py', 'exec'))
";

struct Interpreter(Child);

impl Drop for Interpreter {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn the_stacks_and_rank_of_a_python_that_holds_the_gil_are_read() {
    for python in std::env::var("TRAINYARD_TEST_PYTHONS").unwrap_or("python3".into()).split(':') {
        let mut child = Interpreter(Command::new(python).args(["-c", SCRIPT]).stdout(Stdio::piped()).spawn().unwrap());
        BufReader::new(child.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let process = Process::read(child.0.id().cast_signed()).unwrap();
        let deadline = Instant::now() + Duration::from_mins(1);
        while activity::of(&process).0 != Activity::Sleep {
            assert!(Instant::now() < deadline, "{python} does not sleep");
            std::thread::sleep(Duration::from_millis(5));
        }

        let memory = Memory::open(process.identity.pid).unwrap();
        let symbols = Symbols::of(&memory, &process.read_file("maps"));
        let stacks = stacks(&memory, &symbols).unwrap_or_else(|error| panic!("{python}: {error}"));
        let places: Vec<Vec<_>> = stacks.iter().map(|stack| stack.iter().map(|it| it.place(None)).collect()).collect();
        let main =
            ["<string>:9 in batches", "<string>:6 in __init__", "数据.py:301 in <module>", "<string>:15 in <module>"];
        assert_eq!(places.first().unwrap_or_else(|| panic!("{python} is not found")), &main, "{python}");
        assert!(places[1].contains(&"<string>:3 in größe".to_owned()), "{python}: {places:?}");
        assert_eq!((rank::at_present(&memory, &symbols), rank::at_start(&process)), (Some(3), None), "{python}");
    }
}

#[test]
fn another_program_has_no_stacks_and_that_is_no_error() {
    let own = Process::read(std::process::id().cast_signed()).unwrap();
    let memory = Memory::open(own.identity.pid).unwrap();
    let symbols = Symbols::of(&memory, &own.read_file("maps"));
    assert!(symbols.find("__environ").is_some());
    assert!(stacks(&memory, &symbols).unwrap().is_empty());
}
