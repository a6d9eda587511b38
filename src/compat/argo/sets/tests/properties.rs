//! Generators on random input, beside simpler statements of what they mean and beside Git itself.

use super::*;

fn word(random: &mut fastrand::Rng, pieces: &[&str], most: usize) -> String {
    (0..random.usize(1..=most)).map(|_| pieces[random.usize(..pieces.len())]).collect()
}

#[test]
fn a_matrix_is_the_product_in_order_however_it_is_nested() {
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..100 {
        let sizes = [(); 3].map(|()| random.usize(..4));
        let [a, b, c] = [("a", sizes[0]), ("b", sizes[1]), ("c", sizes[2])].map(|(key, size)| {
            json!({"list": {"elements": (0..size).map(|n| json!({key: n.to_string()})).collect::<Vec<_>>()}})
        });
        let matrix = |first: &Value, second: &Value| json!({"matrix": {"generators": [first, second]}});
        let product = (0..sizes.iter().product()).map(|n: usize| {
            let [a, b, c] = [n / sizes[2] / sizes[1], n / sizes[2] % sizes[1], n % sizes[2]].map(|it| it.to_string());
            json!({"a": a, "b": b, "c": c})
        });
        let product: Value = product.collect();
        for entry in [matrix(&matrix(&a, &b), &c), matrix(&a, &matrix(&b, &c))] {
            assert_eq!(World::default().rows(random.bool(), &entry.to_string()).as_ref(), Ok(&product));
        }
    }
}

#[test]
fn files_are_those_that_git_lists() {
    let mut random = fastrand::Rng::with_seed(5);
    let files: Vec<_> = (0..40).map(|_| word(&mut random, &["a/", "b/", "ab/", "a", "."], 3) + "x.y").collect();
    let files: Vec<_> = files.into_iter().filter(|file| !file.starts_with("./")).collect();
    let contents: Vec<_> = files.iter().map(|file| format!("file: {file}")).collect();
    let world = World::of(&files.iter().zip(&contents).map(|(a, b)| (a.as_str(), b.as_str())).collect::<Vec<_>>());
    let pieces = ["a", "b", "a/", "*", "*/", "**/", "?", "[!a]", "x.y"];
    let patterns: Vec<_> = (0..150).map(|_| word(&mut random, &pieces, 4)).collect();
    for (pattern, listed) in patterns.iter().zip(espalier_lab::oracles::git_lists(&files, &patterns)) {
        let entry = format!("git: {{repoURL: repo, files: [{{path: '{pattern}'}}]}}");
        assert_eq!(world.column(false, &entry, "/file"), listed.join(" "), "{pattern}");
    }
}

#[test]
fn names_and_numbers_are_written_as_go_writes_them() {
    let mut random = fastrand::Rng::with_seed(6);
    let mut row = || {
        let number = f64::from(random.i32(-999..999)) * 10f64.powi(random.i32(-8..9));
        let number: f64 = format!("{number:.2e}").parse().unwrap();
        json!({"name": word(&mut random, &["a", "Z", "-", ".", "_", "/", "É", "İ", "9"], 300), "number": number})
    };
    let rows: Vec<_> = (0..200).map(|_| row()).collect();
    let templates: Vec<_> = rows.iter().map(|row| ("{{ normalize .name }} {{ .number }}", row)).collect();
    for (row, result) in rows.iter().zip(World::default().go_templates(&templates, &[]).unwrap()) {
        let name = parameters::normalized(context::text(&row["name"]));
        assert_eq!(format!("{name} {}", parameters::printed(&row["number"])), result);
    }
}
