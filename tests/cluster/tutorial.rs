//! docs/tutorial.md, typed into the shell that it describes.

use std::io::{PipeWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use espalier_lab::*;
use regex::Regex;

use crate::private_world;
use crate::shipping::text_of;

const LIMIT: Duration = Duration::from_secs(60);

/// The commands of the page's `console` blocks, each with the output that is shown for it.
fn steps(page: &str) -> Vec<(&str, String)> {
    let mut steps: Vec<(&str, String)> = Vec::new();
    for block in page.split("```console\n").skip(1) {
        for line in block.split_once("```").unwrap().0.lines() {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, String::new())),
                None => steps.last_mut().unwrap().1 += &format!("{line}\n"),
            }
        }
    }
    steps
}

/// `text` without what differs from one reader to the next.
fn steady(text: &str) -> String {
    let rules = [
        // A capable terminal shows these as a spinner, and erases it.
        (r"(?m)^shop: (checking .*|writing .*|\d+ of \d+ done|waiting for a pass)\n", ""),
        (r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME"),
        (r"\b[0-9a-f]{7,40}\b", "HASH"),
        // In a table, the padding depends on the age's length.
        (r"\b\d+[smh] ago *", "AGE"),
        (r"/\S*espalier-lab-\S+/repo", "REPO"),
        (r"(?m)^\[1\] \d+$", "[1] PID"),
    ];
    let apply = |text: String, (pattern, name)| Regex::new(pattern).unwrap().replace_all(&text, name).into_owned();
    rules.into_iter().fold(text.to_owned(), apply)
}

/// The tutorial's shell on a terminal.
struct Terminal {
    process: Process,
    keys: PipeWriter,
    prompt: Regex,
    read: usize,
}

impl Terminal {
    fn open(w: &World) -> Self {
        let bash = tutorial::shell(w).unwrap();
        let words = [bash.get_program()].into_iter().chain(bash.get_args());
        let line: Vec<_> = words.map(|word| format!("'{}'", word.display())).collect();
        let ((input, keys), screen) = (std::io::pipe().unwrap(), w.home.join("screen"));
        let mut script = w.command(tools::path("script"));
        script.args(["--quiet", "--return", "--command", &line.join(" "), "/dev/null"]).env("TERM", "dumb");
        script.envs(bash.get_envs().map(|(name, value)| (name, value.unwrap())));
        script.current_dir(bash.get_current_dir().unwrap()).stdin(input);
        let process = Process::spawn(script.stdout(std::fs::File::create(&screen).unwrap()), &screen);
        until("the prompt", || process.log().ends_with("(lab) repo $ "));
        let mut terminal = Self { process, keys, prompt: Regex::new(r"<status (\d+)>$").unwrap(), read: 0 };
        terminal.enter("stty -echo; PS1='<status $?>'");
        terminal
    }

    /// Types a command, and returns its output and exit status once the prompt is back.
    fn enter(&mut self, command: &str) -> (String, i32) {
        writeln!(self.keys, "{command}").unwrap();
        until(&format!("the end of `{command}`"), || self.prompt.is_match(&self.process.log()[self.read..]));
        let new = self.process.log().split_off(self.read);
        self.read += new.len();
        let status = self.prompt.captures(&new).unwrap()[1].parse().unwrap();
        (self.prompt.replace(&new, "").replace("\r\n", "\n"), status)
    }
}

#[test]
fn each_command_prints_what_the_page_shows_and_exit_stops_the_daemon() {
    let (w, page) = (private_world(), text_of("docs/tutorial.md"));
    let (mut terminal, steps) = (Terminal::open(&w), steps(&page));
    assert_eq!(steps.len(), page.lines().filter(|line| line.starts_with("$ ")).count());
    for (index, (command, shown)) in steps.iter().enumerate() {
        let (start, shown) = (Instant::now(), steady(shown));
        let (mut printed, mut status) = terminal.enter(command);
        // A reader types more slowly than the daemon acts, so a look at the cluster may be repeated.
        while command.starts_with("kubectl -n shop get ") && steady(&printed) != shown && start.elapsed() < LIMIT {
            (printed, status) = terminal.enter(command);
        }
        assert!(steady(&printed) == shown, "`{command}` printed\n{printed}\nbut the page shows\n{shown}");
        let shows_status = steps.get(index + 1).is_some_and(|(next, _)| *next == "echo $?");
        assert!(status == 0 || shows_status, "`{command}` exited with {status}, which the page does not show");
    }

    let daemon = Path::new("/proc").join(terminal.enter("jobs -p").0.trim()).join("exe");
    assert!(daemon.exists(), "the daemon has ended by itself");
    writeln!(terminal.keys, "exit").unwrap();
    assert!(terminal.process.wait(LIMIT).is_some() && !daemon.exists());
}
