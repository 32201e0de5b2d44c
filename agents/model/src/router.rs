//! Finds the endpoint for a method and a path, at a cost that follows the path's length.

use std::collections::{BTreeSet, HashMap};

use crate::{Invalid, Template, path::Segment};

/// One entry of a [`Router`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Route<T> {
    /// Its method.
    pub method: String,
    /// Its path.
    pub template: Template,
    /// What it leads to.
    pub to: T,
}

/// A set of routes in which no request can match two equally well.
#[derive(Clone, Debug)]
pub struct Router<T> {
    routes: Vec<Route<T>>,
    root: Node,
}

#[derive(Clone, Debug, Default)]
struct Node {
    literals: HashMap<String, Node>,
    parameter: Option<Box<Node>>,
    routes: Vec<usize>,
}

impl<T> Default for Router<T> {
    fn default() -> Self {
        Self { routes: Vec::new(), root: Node::default() }
    }
}

impl<T> Router<T> {
    /// Adds a route, unless some path would match it and another equally well.
    pub fn insert(&mut self, method: &str, template: Template, to: T) -> Result<(), Invalid> {
        if let Some(rival) = self.rival(method, &template) {
            return Err(Invalid(format!(
                "{method} {template} and {method} {} can match the same request; change one",
                rival.template
            )));
        }
        let node = template.segments.iter().fold(&mut self.root, |node, segment| match segment {
            Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
            Segment::Parameter(_) => node.parameter.get_or_insert_default(),
        });
        node.routes.push(self.routes.len());
        self.routes.push(Route { method: method.to_owned(), template, to });
        Ok(())
    }

    /// The route that would tie with this one for some request.
    pub fn rival(&self, method: &str, template: &Template) -> Option<&Route<T>> {
        let parameters = template.parameters().count();
        let mut overlapping = Vec::new();
        self.root.overlaps(&template.segments, &mut overlapping);
        let mut routes = overlapping.into_iter().map(|index| &self.routes[index]);
        routes.find(|route| {
            route.method == method && route.template.parameters().count() == parameters
        })
    }

    /// Of the routes that match, the one with the fewest parameters.
    pub fn find(&self, method: &str, segments: &[impl AsRef<str>]) -> Option<&Route<T>> {
        let matching = self.matching(segments).filter(|route| route.method == method);
        matching.min_by_key(|route| route.template.parameters().count())
    }

    /// The methods that have a route at a path.
    pub fn methods_at(&self, segments: &[impl AsRef<str>]) -> BTreeSet<&str> {
        self.matching(segments).map(|route| route.method.as_str()).collect()
    }

    /// Every route, in the order of insertion.
    pub fn routes(&self) -> &[Route<T>] {
        &self.routes
    }

    fn matching(&self, segments: &[impl AsRef<str>]) -> impl Iterator<Item = &Route<T>> {
        let mut found = Vec::new();
        self.root.matches(segments, &mut found);
        found.into_iter().map(|index| &self.routes[index])
    }
}

impl Node {
    fn matches(&self, segments: &[impl AsRef<str>], found: &mut Vec<usize>) {
        let Some((first, rest)) = segments.split_first() else { return found.extend(&self.routes) };
        let parameter = self.parameter.as_deref().filter(|_| !first.as_ref().is_empty());
        for child in self.literals.get(first.as_ref()).into_iter().chain(parameter) {
            child.matches(rest, found);
        }
    }

    fn overlaps(&self, segments: &[Segment], found: &mut Vec<usize>) {
        let Some((first, rest)) = segments.split_first() else { return found.extend(&self.routes) };
        let literals: Vec<_> = match first {
            Segment::Literal(text) => self.literals.get(text).into_iter().collect(),
            Segment::Parameter(_) => self.literals.values().collect(),
        };
        for child in literals.into_iter().chain(self.parameter.as_deref()) {
            child.overlaps(rest, found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Catalog;

    #[test]
    fn the_most_specific_route_wins_and_ties_are_refused() {
        let mut router = Router::default();
        let mut insert = |method, path| {
            router.insert(method, Template::parse(path, Catalog::standard()).unwrap(), path)
        };
        for path in ["/{a}/{b}", "/rooms/{id}", "/rooms/first", "/"] {
            insert("FETCH", path).unwrap();
        }
        insert("SET", "/{a}/beds").unwrap();
        for tie in ["/{a}/beds", "/rooms/{other}", "/rooms/first"] {
            assert!(insert("FETCH", tie).is_err(), "{tie}");
        }
        let find = |segments: &[&str]| router.find("FETCH", segments).map(|route| route.to);
        assert_eq!(find(&["rooms", "first"]), Some("/rooms/first"));
        assert_eq!(find(&["rooms", "7"]), Some("/rooms/{id}"));
        assert_eq!(find(&["halls", "7"]), Some("/{a}/{b}"));
        assert_eq!([find(&[]), find(&["rooms"]), find(&["", "7"])], [Some("/"), None, None]);
        assert!(router.methods_at(&["rooms", "beds"]).into_iter().eq(["FETCH", "SET"]));
    }
}
