//! The resolver on real ranges and catalogs.

mod corpus {
    use std::fs;

    use ratline::decide::base::limits::Limits;
    use ratline::decide::base::version::{Range, SkipRange, Version};
    use ratline::decide::resolve::audit::{Fault, audit};
    use ratline::decide::resolve::{Installed, Request, Source, resolve, succeeds};
    use ratline::registry::catalog::Catalog;

    use crate::rig::corpus;

    #[test]
    fn ranges_match_as_in_the_go_libraries() {
        let table = fs::read_to_string(corpus::file("ranges.tsv")).unwrap();
        let rows: Vec<Vec<&str>> = table.lines().skip(2).map(|line| line.split('\t').collect()).collect();
        assert_eq!(rows.len(), 279);
        for row in rows {
            let version: Version = row[2].parse().unwrap();
            let found = match row[0] {
                "spec" => row[1].parse::<Range>().map(|range| range.matches(&version)),
                _ => row[1].parse::<SkipRange>().map(|range| range.matches(&version)),
            };
            assert_eq!(found.map_or("invalid".to_owned(), |found| found.to_string()), row[3], "{row:?}");
        }
    }

    #[test]
    fn a_pin_to_the_head_of_a_channel_is_reached_unless_the_audit_says_why_not() {
        let (mut starts, mut reached, mut in_one_hop) = (0, 0, 0);
        for folder in corpus::folders(&corpus::dir("catalogs")) {
            let catalog = Catalog::from_dir(&folder, &Limits::DEFAULT).unwrap();
            for name in catalog.packages() {
                let package = catalog.package(name).unwrap().unwrap();
                let findings = audit(&package);
                let sources = [Source { catalog: "corpus".to_owned(), priority: 0, package: package.clone() }];
                for (channel, listed) in &package.channels {
                    let mut bundles: Vec<_> = listed.entries.iter().filter_map(|it| package.bundle(&it.name)).collect();
                    let named: Vec<_> =
                        listed.entries.iter().flat_map(|it| it.skips.iter().chain(&it.replaces)).collect();
                    bundles.sort_by_key(|bundle| !named.contains(&&bundle.name));
                    let head = bundles.pop().unwrap();
                    let mut stranded = false;
                    for start in bundles {
                        let installed =
                            Installed { name: start.name.clone(), version: start.version.clone(), catalog: None };
                        let request = Request {
                            package: name.to_owned(),
                            range: Some(head.version.to_string().parse().unwrap()),
                            channels: vec![channel.clone()],
                            installed: Some(installed.clone()),
                            ..Request::default()
                        };
                        let path = resolve(&request, &sources);
                        let arrives = path.is_ok_and(|path| path.hops.last().is_some_and(|hop| hop.bundle == *head));
                        starts += 1;
                        reached += usize::from(arrives);
                        in_one_hop += usize::from(succeeds(&request, &sources, &head.name, &installed));
                        stranded |= !arrives;
                    }
                    let reported = findings
                        .iter()
                        .any(|it| it.fault == Fault::NoWayToHead && it.channel.as_ref() == Some(channel));
                    assert_eq!(stranded, reported, "{folder:?} {name} {channel}");
                }
            }
        }
        assert_eq!((starts, reached, in_one_hop), (1634, 1624, 605));
    }
}
