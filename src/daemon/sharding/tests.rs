use super::*;

fn lease(name: &str, version: u64) -> Partial {
    Partial { metadata: Meta { name: name.into(), resource_version: version.to_string(), ..Meta::default() } }
}

/// The roll of the member `a`, with a clock that the test moves.
struct Scene {
    roll: Peers,
    now: Instant,
    version: u64,
}

impl Scene {
    fn listing(others: &[&str]) -> Self {
        let mut scene = Self { roll: Peers::new("a"), now: Instant::now(), version: 1 };
        scene.roll.listed(&others.iter().map(|name| lease(name, 1)).collect::<Vec<_>>(), scene.now);
        scene
    }

    /// The members after `seconds`, in each of which these were seen to renew.
    fn after(&mut self, seconds: u32, renewing: &[&str]) -> String {
        for _ in 0..seconds {
            (self.now, self.version) = (self.now + Duration::from_secs(1), self.version + 1);
            for name in renewing {
                self.roll.saw(&lease(name, self.version).metadata, true, self.now);
            }
            self.roll.expire(self.now);
        }
        self.roll.shard(true).members.into_iter().collect()
    }
}

#[test]
fn a_newcomer_starts_once_the_others_have_answered() {
    assert_eq!(Scene::listing(&[]).after(1, &["a"]), "a");
    assert_eq!(Scene::listing(&["b"]).after(1, &["a"]), "");
    assert_eq!(Scene::listing(&["b"]).after(1, &["a", "b"]), "ab");
}

#[test]
fn a_lease_left_by_a_killed_replica_delays_a_start_only_by_the_greeting() {
    assert_eq!(Scene::listing(&["b"]).after(3, &["a"]), "a");
}

#[test]
fn a_silent_member_is_dropped_only_after_it_has_stopped_writing() {
    let mut scene = Scene::listing(&["b"]);
    scene.after(1, &["a", "b"]);
    assert_eq!(scene.after(WRITING_TIME.as_secs() as u32 + 1, &["a"]), "ab");
    assert_eq!(scene.after(2, &["a"]), "a");
}

#[test]
fn an_outage_is_not_taken_for_the_death_of_the_others() {
    let mut scene = Scene::listing(&["b"]);
    scene.after(1, &["a", "b"]);
    assert_eq!(scene.after(60, &[]), "ab");
    assert_eq!(scene.after(5, &["a"]), "ab");
    assert_eq!(scene.roll.shard(false).members.len(), 0);
}

#[test]
fn each_owner_has_one_server_and_only_a_leavers_owners_move() {
    let mut random = fastrand::Rng::with_seed(5);
    let members: BTreeSet<_> = (0..4).map(|_| format!("{:x}", random.u64(..))).collect();
    let server = |members: &BTreeSet<String>, owner: &Owner| {
        let serves = |own: &&String| {
            Shard { own: (*own).clone(), members: members.clone(), consoles: Vec::new() }.includes(owner)
        };
        let servers: Vec<_> = members.iter().filter(serves).cloned().collect();
        assert_eq!(servers.len(), 1);
        servers[0].clone()
    };
    let mut fewer = members.clone();
    let mut load = BTreeMap::<_, u32>::new();
    let leaver = fewer.pop_first().unwrap();
    for owner in (0..1000).map(|number| Owner::sync("team", &format!("app-{number}"))) {
        let before = server(&members, &owner);
        assert!(before == leaver || before == server(&fewer, &owner));
        *load.entry(before).or_default() += 1;
    }
    assert!(load.len() == 4 && load.values().all(|count| (200..300).contains(count)), "{load:?}");
}
