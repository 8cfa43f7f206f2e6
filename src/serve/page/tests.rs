use trueup_core::status::{AppReport, State};

use super::layout::{Layout, NODE_HEIGHT};
use super::query::Query;
use super::{names_loopback, overview};
use crate::serve::fixtures::{board, crashing, healthy};

fn overview_of(apps: impl IntoIterator<Item = AppReport>, query: &str) -> String {
    overview::render(&board(apps), &Query::parse(query)).into_string()
}

#[test]
fn only_loopback_names_count_as_loopback() {
    for host in ["localhost", "LOCALHOST:8485", "127.0.0.1:1", "[::1]:8485"] {
        assert!(names_loopback(host), "{host}");
    }
    for host in ["", "example.test", "localhost.example.test", "127.0.0.1.example.test:80", "192.0.2.1"] {
        assert!(!names_loopback(host), "{host}");
    }
}

#[test]
fn an_address_gives_back_its_view() {
    let query = Query { state: Some(State::Blocked), words: "a&b #c".into(), ..Query::for_app("prod", "web") };
    assert_eq!(Query::parse(&query.href()[1..]), query);
}

#[test]
fn trouble_comes_first_and_the_filter_reads_reasons() {
    let page = overview_of([healthy("api"), crashing("web")], "");
    assert!(page.contains("1 app needs attention"));
    assert!(page.find("app/prod/web").unwrap() < page.find("app/prod/api").unwrap());
    let page = overview_of([healthy("api"), crashing("web")], "q=crashloop+PROD");
    assert!(page.contains("app/prod/web") && !page.contains("app/prod/api"));
}

#[test]
fn markup_in_any_field_stays_text() {
    let markup = || "\"><marquee>`<marquee>`".to_owned();
    let app = AppReport {
        object: Some(markup()),
        message: markup(),
        evidence: vec![markup()],
        changed: vec![markup()],
        hint: Some(markup()),
        notes: vec![markup()],
        needs: vec!["base".into()],
        ..crashing(&markup())
    };
    let apps = [app.clone(), healthy("base")];
    assert!(!super::app::render(&board(apps.clone()), "prod", &app).into_string().contains("<marquee"));
    assert!(!overview_of(apps, "").contains("<marquee"));
    assert!(!overview_of([], "q=%22%3E%3Cmarquee%3E").contains("<marquee"));
}

#[test]
fn ten_thousand_chained_apps_make_a_small_page() {
    let link = |at: usize| AppReport { needs: vec![format!("app-{}", at + 1).into()], ..healthy(&format!("app-{at}")) };
    let page = overview_of((0..10_000).map(link), "");
    assert!(page.len() < 300_000, "{}", page.len());
    assert!(page.contains("9600 more apps") && page.contains("Not drawn: 9960 apps"));
}

#[test]
fn a_long_edge_goes_round_the_nodes_between_and_a_cycle_is_still_placed() {
    let layout = Layout::of(&[vec![], vec![0], vec![0, 1]]);
    assert_eq!(layout.column_of, [0, 1, 2]);
    assert!(layout.middle(0, 1).abs_diff(layout.middle(1, 1)) > NODE_HEIGHT / 2);
    assert_eq!(Layout::of(&[vec![1], vec![0]]).column_of, [0, 1]);
}
