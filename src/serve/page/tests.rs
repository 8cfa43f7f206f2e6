use trueup_core::status::{AppReport, ClusterView, Duty, Reason, State};

use super::query::{Asked, Only, Query, View};
use super::{Place, Visit, overview};
use crate::serve::access::Viewer;
use crate::serve::fixtures::{app, board, crashing, healthy, held};
use crate::serve::plan::Action;

fn overview_of(apps: impl IntoIterator<Item = AppReport>, query: &str) -> String {
    overview::render(Visit { board: &board(apps), viewer: &Viewer::Anonymous }, &Query::parse(query)).into_string()
}

#[test]
fn an_address_gives_back_its_view() {
    let text = || Some("a&b #c".to_owned());
    let views = [
        View::Summary,
        View::Object("Pod/shop/web".into()),
        View::Log { pod: "Pod/shop/web".into(), container: text(), is_previous: true },
        View::Compare { from: text(), to: None },
        View::Confirm(Asked { action: Action::Rollback, to: text() }),
    ];
    for (view, only) in views.into_iter().cycle().zip(Only::all()) {
        let query = Query { only: Some(only), words: "a&b #c".into(), view, ..Query::for_app("prod", "web") };
        assert_eq!(Query::parse(&query.encoded()), query);
    }
}

#[test]
fn each_count_is_the_length_of_the_list_that_it_leads_to() {
    let blocked = |name, reason| app(name, State::Blocked, Some(reason));
    let apps = [
        crashing("api"),
        AppReport { held: held("", Reason::AwaitsApproval).held, ..crashing("db") },
        blocked("web-a", Reason::WaitingForApp),
        blocked("web-b", Reason::InvalidSpec),
        held("web-c", Reason::OnHold),
    ];
    let chip = regex::Regex::new(r#"class="chip"[^>]*href="\./\?([^"]*)".*?<b>(\d+)</b>"#).unwrap();
    for (words, chips) in [("", 4), ("q=web", 3)] {
        let page = overview_of(apps.clone(), words);
        assert!(page.contains("3 apps need attention") && page.contains("1 only blocked by another app"));
        assert_eq!(chip.captures_iter(&page).count(), chips);
        for found in chip.captures_iter(&page) {
            let listed = overview_of(apps.clone(), &found[1].replace("&amp;", "&")).matches(r#"class="app""#).count();
            assert_eq!(listed.to_string(), found[2], "{}", &found[1]);
        }
    }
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
    let place = Place {
        visit: Visit { board: &board(apps.clone()), viewer: &Viewer::Anonymous },
        cluster: "prod",
        app: &app.name,
    };
    assert!(!super::app::render(place, &app, None, &maud::html! {}).into_string().contains("<marquee"));
    assert!(!overview_of(apps, "").contains("<marquee"));
    assert!(!overview_of([], "q=%22%3E%3Cmarquee%3E").contains("<marquee"));
}

#[test]
fn ten_thousand_chained_apps_make_a_small_page() {
    let link = |at: usize| AppReport { needs: vec![format!("app-{}", at + 1).into()], ..healthy(&format!("app-{at}")) };
    let page = overview_of((0..10_000).map(link), "");
    assert!(page.len() < 100_000, "{}", page.len());
    assert!(page.contains("9900 more apps") && page.contains("Not drawn: 9960 apps"));
}

#[test]
fn a_cluster_that_no_one_drives_or_that_refuses_a_commit_is_not_called_healthy() {
    let headline = |change: fn(&mut ClusterView)| {
        let mut board = board([healthy("web")]);
        board.clusters.values_mut().for_each(change);
        let page =
            overview::render(Visit { board: &board, viewer: &Viewer::Anonymous }, &Query::default()).into_string();
        page.split_once("<title>").unwrap().1.split_once(" ·").unwrap().0.to_owned()
    };
    assert_eq!(headline(|view| view.duty = Duty::StandingBy("another holds the Lease".into())), "Every app is Healthy");
    assert_eq!(
        headline(|view| view.duty = Duty::StandingBy(Duty::AT_MAX_CLUSTERS.into())),
        "1 cluster needs attention"
    );
    let refuse = |view: &mut ClusterView| {
        std::sync::Arc::make_mut(&mut view.report).notes.push("commit 1a2b3c4 is refused: why".into())
    };
    assert_eq!(headline(refuse), "The repository needs attention");
}
