//! The cache, in front of a compiler that echoes its input.

use std::path::PathBuf;
use std::thread;

use tempfile::TempDir;

use super::*;

struct Echo(&'static str);

impl Compiler for Echo {
    fn identity(&self) -> &str {
        self.0
    }

    fn header_folders(&self) -> &[PathBuf] {
        &[]
    }

    fn architectures(&self) -> &[u32] {
        &[75, 80, 90]
    }

    fn compile(&self, _name: &str, source: &str, flags: &[String]) -> Result<Output, Error> {
        Ok(Output { ptx: source.into(), log: flags.join(" "), was_cached: false })
    }
}

struct Project {
    root: TempDir,
    options: Options,
}

impl Project {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let include_folders = vec![root.path().join("first"), root.path().join("second")];
        let options =
            Options { cache_folder: Some(root.path().join("cache")), include_folders, ..Options::default() };
        Self { root, options }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn compile(&self, compiler: &Echo, source: &str) -> Output {
        let name = self.root.path().join("main.cu");
        let output = compile_with(compiler, name.to_str().unwrap(), source, &self.options).unwrap();
        assert_eq!(output.ptx, source);
        output
    }

    /// Whether each of two compilations came from the cache.
    fn twice(&self, source: &str) -> [bool; 2] {
        [(); 2].map(|()| self.compile(&Echo("1"), source).was_cached)
    }

    fn entries(&self) -> Vec<PathBuf> {
        let files = fs::read_dir(self.root.path().join("cache")).unwrap().map(|entry| entry.unwrap().path());
        files.filter(|path| path.extension().is_some()).collect()
    }
}

const MISS_THEN_HIT: [bool; 2] = [false, true];

#[test]
fn the_source_the_compiler_and_every_option_are_in_the_key() {
    let mut project = Project::new();
    assert_eq!([project.twice("a"), project.twice("b")], [MISS_THEN_HIT; 2]);
    assert!(!project.compile(&Echo("2"), "a").was_cached);
    let changes: [fn(&mut Options); 6] = [
        |it| it.compute_capability = (9, 0),
        |it| it.architecture_specific = true,
        |it| it.line_info = false,
        |it| it.defines.push(("N".into(), "4".into())),
        |it| it.include_folders.reverse(),
        |it| it.flags.push("--use_fast_math".into()),
    ];
    for change in changes {
        change(&mut project.options);
        assert_eq!(project.twice("a"), MISS_THEN_HIT);
    }
}

#[test]
fn editing_adding_or_shadowing_a_header_is_a_miss() {
    let project = Project::new();
    let source = "# include \"own.h\"\n#if __has_include(<optional.h>)\n#endif";
    for (name, text) in [
        ("own.h", "#inc\\\nlude <deep/nested.h>"),
        ("second/deep/nested.h", "#include \"../deep/sibling.h\""),
        ("second/deep/sibling.h", "#include \"nested.h\""),
        ("second/deep/sibling.h", "#include \"nested.h\" // edited"),
        ("first/deep/nested.h", ""),
        ("first/optional.h", ""),
    ] {
        project.write(name, text);
        assert_eq!(project.twice(source), MISS_THEN_HIT, "{name}");
    }
    project.write("first/unrelated.h", "");
    assert_eq!(project.twice(source), [true; 2]);
}

#[test]
fn headers_that_cannot_be_followed_turn_the_cache_off() {
    let mut project = Project::new();
    assert_eq!(project.twice("#include HEADER"), [false; 2]);
    project.options.flags.push("--pre-include=a.h".into());
    assert_eq!(project.twice("a"), [false; 2]);
}

#[test]
fn a_damaged_or_misplaced_entry_is_replaced() {
    let project = Project::new();
    project.twice("other");
    let misplaced = fs::read(&project.entries()[0]).unwrap();
    fs::remove_file(&project.entries()[0]).unwrap();
    project.twice("source");
    let entry = &project.entries()[0];
    let whole = fs::read(entry).unwrap();
    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    for damaged in [&[], &whole[..20], &whole[..whole.len() - 1], &flipped, &misplaced] {
        fs::write(entry, damaged).unwrap();
        assert_eq!(project.twice("source"), MISS_THEN_HIT);
    }
}

#[test]
fn concurrent_writers_leave_whole_entries() {
    let project = Project::new();
    let sources: Vec<_> = (0..20).map(|index| index.to_string().repeat(2000)).collect();
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| sources.iter().for_each(|source| assert!(project.twice(source)[1])));
        }
    });
    assert_eq!(project.entries().len(), sources.len());
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_time() {
    let project = Project::new();
    // A file in the folder's place stops even the superuser.
    project.write("cache", "");
    assert_eq!(project.twice("a"), [false; 2]);
}

#[test]
fn shrinking_deletes_only_entries() {
    let project = Project::new();
    ["a", "b", "c"].into_iter().for_each(|source| _ = project.twice(source));
    let size = project.entries()[0].metadata().unwrap().len();
    project.write("cache/notes.txt", &"x".repeat(10_000));
    Cache(&project.root.path().join("cache")).shrink_to(2 * size).unwrap();
    assert_eq!(project.entries().len(), 3);
    assert!(project.root.path().join("cache/notes.txt").exists());
}

#[test]
fn entries_are_visited_only_when_much_has_been_written() {
    let project = Project::new();
    project.write("cache/old.nvrtc", "");
    let old = project.root.path().join("cache/old.nvrtc");
    fs::File::options().write(true).open(&old).unwrap().set_len(600 << 20).unwrap();
    (0..100).for_each(|index| assert_eq!(project.twice(&index.to_string()), MISS_THEN_HIT));
    assert!(old.exists(), "a small miss swept the cache");

    project.write("cache/written", &"\0".repeat((32 << 20) / 4096 - 1));
    assert_eq!(project.twice("the last block"), MISS_THEN_HIT);
    assert!(!old.exists());
    assert_eq!(project.root.path().join("cache/written").metadata().unwrap().len(), 0);
}

#[test]
fn an_unknown_architecture_gets_the_next_older_one() {
    let flags = |compute_capability| Options { compute_capability, ..Options::default() }.to_flags(&Echo(""));
    assert_eq!(flags((12, 1)).unwrap()[0], "--gpu-architecture=compute_90");
    assert!(flags((6, 1)).unwrap_err().to_string().contains("6.1"));
}
